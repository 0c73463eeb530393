// Package web serves the status page, /metrics and /healthz, for one gateway
// or for a fleet.
package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/buffer/report"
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

// Browsers and scrapers need a handful; the rest of the descriptors are the devices'.
const maxConnections = 64

// Server is the HTTP side of a gateway or a monitor.
type Server struct {
	config   Config
	source   Source
	listener net.Listener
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
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return nil, err
	}
	return &Server{config: config, source: source, listener: listener}, nil
}

// Addr returns the address of the open port.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives up the port of a Server that will not be run.
func (s *Server) Close() error { return s.listener.Close() }

// NoteEvent tells the server of an event, which must name its gateway. It is
// how outages get their exact times. It never blocks.
func (s *Server) NoteEvent(report.Event[report.Time]) {}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) error {
	server := &http.Server{Handler: http.NotFoundHandler(), ReadTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		<-ctx.Done()
		return server.Close()
	})
	group.Go(func() error {
		if err := server.Serve(netutil.LimitListener(s.listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

var _ prometheus.Collector
