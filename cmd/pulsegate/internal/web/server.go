// Package web serves the status page, /metrics and /healthz, for one gateway
// or for a fleet.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"golang.org/x/net/netutil"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Config says where and for whom a Server listens.
type Config struct {
	Address  string
	Password string // required beyond loopback; any user name goes with it
	History  *history.History
	Log      *slog.Logger
	// Counters are the owner's own metrics, beside those that the source gives.
	Counters []Counter
}

// Counter is one more line of /metrics. It is a counter if its name ends in
// _total, and otherwise a gauge.
type Counter struct {
	Name, Help string // the name is given the prefix pulsegate_
	Value      func() float64
}

const (
	// Browsers and scrapers need a handful; the other descriptors are the devices'.
	maxConnections = 64
	pingTimeout    = 5 * time.Second
)

//go:embed page
var embedded embed.FS

// Server is the HTTP side of a gateway or a monitor.
type Server struct {
	config   Config
	source   Source
	listener net.Listener
	// walking admits one walk over the devices at a time, so that many open
	// pages cost no more than one core and one walk's memory.
	walking chan struct{}
	reports reports
}

// ErrNeedsPassword is why an address beyond loopback is refused.
var ErrNeedsPassword = errors.New("other hosts can reach it, so it needs a password")

// Check says why config cannot be served, without opening a port.
func Check(config Config) error {
	host, _, err := net.SplitHostPort(config.Address)
	if err != nil {
		return fmt.Errorf("%w; write it as 127.0.0.1:9883", err)
	}
	if config.Password == "" && !IsLoopback(host) {
		return fmt.Errorf("%s: %w", config.Address, ErrNeedsPassword)
	}
	return nil
}

// Listen opens the port. Run serves it.
func Listen(config Config, source Source) (*Server, error) {
	if err := Check(config); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return nil, err
	}
	return &Server{config: config, source: source, listener: listener, walking: make(chan struct{}, 1), reports: reports{}}, nil
}

// Addr returns the address of the open port.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives up the port of a Server that will not be run.
func (s *Server) Close() error { return s.listener.Close() }

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	server := &http.Server{
		Handler:        newGuard(s.config.Password, s.routes()),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   time.Minute,
		IdleTimeout:    30 * time.Second,
		MaxHeaderBytes: 32 << 10,
		ErrorLog:       slog.NewLogLogger(s.config.Log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	err := server.Serve(netutil.LimitListener(s.listener, maxConnections))
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve the status page: %w", err)
}

func (s *Server) routes() http.Handler {
	page, _ := fs.Sub(embedded, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /metrics", s.serveMetrics)
	mux.HandleFunc("GET /healthz", s.serveHealth)
	mux.HandleFunc("GET /api/overview", s.serveOverview)
	mux.HandleFunc("GET /api/detail", s.serveDetail)
	mux.HandleFunc("GET /api/report.csv", s.serveReport)
	return gzhttp.GzipHandler(mux)
}

// walk runs work when it is r's turn, and reports whether r lasted until then.
func (s *Server) walk(r *http.Request, work func()) bool {
	select {
	case s.walking <- struct{}{}:
		defer func() { <-s.walking }()
		work()
		return true
	case <-r.Context().Done():
		return false
	}
}

func (s *Server) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return s.source.Ping(ctx)
}

func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) {
	if err := s.ping(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func serveJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only when the reader has gone
}
