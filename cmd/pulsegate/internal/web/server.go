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
	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Config says where and for whom a Server listens.
type Config struct {
	Address  string
	Password string // required beyond loopback; any user name goes with it
	Fleet    bool   // the source is a monitor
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
	// The backlog is noted this often while nobody looks, and at each look.
	samplePeriod = 5 * time.Second
	pingTimeout  = 5 * time.Second
)

//go:embed page
var embedded embed.FS

// Server is the HTTP side of a gateway or a monitor.
type Server struct {
	config   Config
	source   Source
	listener net.Listener
	clock    *clock.Clock
	history  *history
	// walking admits one walk over the devices at a time, so that many open
	// pages cost no more than one core and one walk's memory.
	walking chan struct{}
}

// ErrNeedsPassword is why an address beyond loopback is refused.
var ErrNeedsPassword = errors.New("other hosts can reach it, so it needs a password")

// Check says why config cannot be served, without opening a port.
func Check(config Config) error {
	host, _, err := net.SplitHostPort(config.Address)
	if err != nil {
		return fmt.Errorf("%w; write it as 127.0.0.1:9883", err)
	}
	if config.Password == "" && !isLoopback(host) {
		return fmt.Errorf("%s: %w", config.Address, ErrNeedsPassword)
	}
	return nil
}

// Listen opens the port. Run serves it.
func Listen(config Config, source Source) (*Server, error) {
	if err := Check(config); err != nil {
		return nil, err
	}
	system, err := clock.System()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return nil, err
	}
	return &Server{
		config: config, source: source, listener: listener, clock: system,
		history: newHistory(system.Now()), walking: make(chan struct{}, 1),
	}, nil
}

// Addr returns the address of the open port.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives up the port of a Server that will not be run.
func (s *Server) Close() error { return s.listener.Close() }

// NoteEvent tells the server of an event, which must name its gateway. It is
// how outages get their exact times. It does not call the source.
func (s *Server) NoteEvent(event report.Event[report.Time]) {
	if event.Type == report.UplinkOutage {
		s.history.noteOutage(s.now(), event)
	}
}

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
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for ticks := time.Tick(samplePeriod); ; {
			s.sample()
			select {
			case <-ticks:
			case <-ctx.Done():
				return server.Close()
			}
		}
	})
	group.Go(func() error {
		if err := server.Serve(netutil.LimitListener(s.listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serve the status page: %w", err)
		}
		return nil
	})
	return group.Wait()
}

func (s *Server) routes() http.Handler {
	page, _ := fs.Sub(embedded, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /metrics", s.metrics())
	mux.HandleFunc("GET /healthz", s.serveHealth)
	mux.HandleFunc("GET /api/overview", s.serveOverview)
	mux.HandleFunc("GET /api/device", s.serveDevice)
	return gzhttp.GzipHandler(mux)
}

func (s *Server) now() moment { return moment{at: s.clock.Now(), wall: time.Now().Round(0)} }

// sample reads the gateways, and adds what it reads to the history.
func (s *Server) sample() ([]Gateway, moment) {
	gateways := s.source.Gateways()
	now := s.now()
	s.history.sample(now, gateways)
	return gateways, now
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

func (s *Server) serveDevice(w http.ResponseWriter, r *http.Request) {
	verdicts := s.source.History(r.FormValue("gateway"), r.FormValue("device"))
	if len(verdicts) == 0 {
		http.Error(w, "there is no such device; it may have been forgotten", http.StatusNotFound)
		return
	}
	serveJSON(w, verdicts)
}

func serveJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only when the reader has gone
}
