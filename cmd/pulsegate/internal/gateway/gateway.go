// Package gateway wires the broker, the buffer, the bridge and the watcher into
// one running gateway.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"

	"github.com/pulsegate/pulsegate/bridge"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/migrate"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/watch"
	"github.com/pulsegate/pulsegate/netwatch"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Options are what a gateway needs beside its config.
type Options struct {
	Version   string
	Log       *slog.Logger
	Level     *slog.LevelVar  // of Log, which follows the config
	RecentLog *logging.Recent // of Log
	Clock     *clock.Clock
}

// Gateway is a whole gateway, with its ports open.
type Gateway struct {
	Options
	liveConfig
	roster
	name    string
	started clock.Stamp
	// newRoster is set on a box that starts empty, or from a backup.
	newRoster bool

	store    *buffer.Store
	history  *history.History
	network  *netwatch.Watcher
	watcher  *watch.Watcher
	broker   *edge.Broker
	bridge   *bridge.Bridge
	socket   *control.Server
	remote   *remote.Server
	commands *http.ServeMux // for the socket and for remote requests
	page     *web.Server    // nil without [http]
	reporter reporter
	opened   []io.Closer

	restatus chan struct{} // wakes the supervisor
	resample chan struct{} // wakes the sampler
}

// Open takes the state directory and opens every port, or fails and holds none.
func Open(c *config.Config, o Options) (*Gateway, error) {
	g := &Gateway{Options: o, name: c.File.Name(), started: o.Clock.Stamp(), restatus: make(chan struct{}, 1), resample: make(chan struct{}, 1)}
	g.reporter = reporter{gateway: g.name, clock: o.Clock, log: o.Log, changed: g.wake}
	g.liveConfig = liveConfig{
		log: o.Log, level: o.Level, changed: g.wake, applyAll: g.reconfigure,
		applyCredentials: func(c *config.Config) { g.broker.Reconfigure(g.edgeConfig(c)) },
		shared:           func(file string) bool { return g.socket.Shares(file) },
	}
	g.adopt(c, nil)
	if err := g.open(c); err != nil {
		return nil, errors.Join(err, g.close())
	}
	g.reporter.broker.Store(g.broker)
	return g, nil
}

func (g *Gateway) open(c *config.Config) (err error) {
	g.opened = append(g.opened, steerCollector(g.memoryBudget))
	if err := g.openStore(c.File); err != nil {
		return err
	}
	if err := g.openHistory(c.File); err != nil {
		return err
	}
	g.reporter.store, g.reporter.history = g.store, g.history
	g.network, err = netwatch.New(g.Log)
	if err != nil {
		return fmt.Errorf("watch the network: %w", err)
	}
	g.watcher, err = watch.New(c.Watch, watch.Deps{Store: g.store, Clock: g.Clock, Log: g.Log, Links: g.network, Local: g.reporter.announce})
	if err != nil {
		return err
	}
	g.roster = roster{gateway: g.name, clock: g.Clock, log: g.Log, watcher: g.watcher, history: g.history}
	c, err = g.openSocket(c)
	if err != nil {
		return err
	}
	g.setPriority(c, func() {})
	var known []string
	for verdict := range g.watcher.Verdicts {
		known = append(known, verdict.Device)
	}
	g.broker, err = edge.New(g.edgeConfig(c), edge.Deps{Store: g.store, Clock: g.Clock, Log: g.Log, Observer: g.watcher, Known: known})
	if err != nil {
		return err
	}
	g.bridge = bridge.New(c.Bridge, bridge.Deps{
		Store: g.store, Clock: g.Clock, Log: g.Log, Network: g.network, Local: g.broker, Retained: g.retained, Health: g.health, Changed: g.wake,
		Private:   func(payload []byte, ack func()) { g.remote.Receive(payload, ack) },
		Connected: func(sessionPresent bool) { g.remote.Connected(sessionPresent) },
	})
	g.commands = g.newCommands()
	g.remote = g.newRemote(c, g.commands)
	if page := c.Web; page.Address != "" {
		page.Log, page.Counters, page.History = g.Log, counters(g.broker, g.store, g.bridge), g.history
		g.page, err = web.Listen(page, pageSource{roster: g.roster, config: &g.liveConfig, status: g.Status, ping: g.ping, bridge: g.bridge})
		if err != nil {
			return fmt.Errorf("open http.address: %w", err)
		}
	}
	err = g.broker.Listen()
	if err != nil && g.page != nil {
		g.page.Close()
	}
	return err
}

func (g *Gateway) openStore(file *config.File) (err error) {
	if err := os.MkdirAll(file.StateDir, config.StateDirMode); err != nil {
		return fmt.Errorf("make state_dir: %w", err)
	}
	options := file.BufferOptions()
	options.Clock, options.Log, options.OnReport = g.Clock, g.Log, g.reporter.reported
	g.store, err = buffer.Open(options)
	if err != nil {
		return fmt.Errorf("open the buffer in %s: %w", file.StateDir, err)
	}
	g.opened = append(g.opened, g.store)
	g.newRoster, err = g.store.IdentifyRoster()
	return err
}

func (g *Gateway) openHistory(file *config.File) (err error) {
	g.history, err = history.Open(history.Options{
		Dir: file.StateDir, MaxSize: file.HistorySize(), Log: g.Log, Written: g.store.NoteWritten, Clock: g.Clock, Gateway: g.name,
	})
	if err == nil {
		g.opened = append(g.opened, g.history)
	}
	return err
}

// openSocket returns c with the credentials read again. Until now a command that
// changed them found no gateway to tell.
func (g *Gateway) openSocket(c *config.Config) (_ *config.Config, err error) {
	g.socket, err = control.Listen(c.File.StateDir)
	if err != nil {
		return nil, err
	}
	g.opened = append(g.opened, g.socket)
	g.dependOn(c)
	c, err = c.WithCredentials()
	if err != nil {
		return nil, err
	}
	g.adopt(c, nil)
	return c, nil
}

func (g *Gateway) close() (err error) {
	for _, part := range slices.Backward(g.opened) {
		err = errors.Join(err, part.Close())
	}
	return err
}

// Run serves until ctx ends or a part fails, and returns once all is flushed.
func (g *Gateway) Run(ctx context.Context) error {
	if g.history.IsNew() {
		g.importVerdicts()
	}
	g.history.Observing()
	g.announceVerdicts()
	g.reporter.restart(g.started)
	migrate.LoadRetained(g.applied.Load().File.StateDir, g.broker.SeedRetained, g.Log)

	sampler := &sampler{
		clock: g.Clock, started: g.started, history: g.history, store: g.store, uplink: g.bridge.Uplink,
		received: func() int64 { return g.broker.Stats().PublishesReceived },
		verdicts: g.watcher.Verdicts, report: g.reporter.event, changed: g.resample,
	}
	supervisor := supervisor{
		log: g.Log, status: g.Status, ping: g.ping, healthChanged: g.bridge.HealthChanged, checkClock: g.reporter.checkClock, changed: g.restatus,
		crash: func() { panic("watchdog: the gateway has stopped making progress") },
	}
	// Each part may use those before it for as long as it runs.
	parts := []part{
		g.store.Run, g.network.Run, g.reporter.watchClock, g.watcher.Run, g.broker.Run, g.bridge.Run,
		sampler.run, g.remote.Run, supervisor.run, g.serveCommands,
	}
	if g.page != nil {
		parts = append(parts, g.page.Run)
	}
	return errors.Join(runInOrder(ctx, parts), g.close())
}

func (g *Gateway) serveCommands(ctx context.Context) error { return g.socket.Serve(ctx, g.commands) }

func (g *Gateway) newCommands() *http.ServeMux {
	mux := http.NewServeMux()
	control.HandleGateway(mux, g)
	control.HandleHistory(mux, g.history)
	control.HandleSilences(mux, history.Silencer[clock.Stamp]{Recorder: g.history.Own(), Publish: g.reporter.event})
	control.HandleBuffer(mux, g.store, g.Clock)
	control.HandleManager(mux, manager{config: &g.liveConfig, recentLog: g.RecentLog, remoteChanges: func() []control.Change { return g.remote.Changes() }})
	control.HandleSnapshots(mux, newSnapshots(g.applied.Load().File.StateDir, map[string]database{bufferFile: g.store, historyFile: g.history}).open)
	return mux
}

func (g *Gateway) newRemote(c *config.Config, commands http.Handler) *remote.Server {
	server := remote.NewServer(remote.Options{
		Gateway: g.name, Dir: c.File.StateDir, Clock: g.Clock, Log: g.Log, Link: g.bridge, Handler: commands,
		Report: g.reporter.event,
	})
	server.Authorize(c.Operators)
	return server
}

func (g *Gateway) wake() {
	wake.Signal(g.restatus)
	wake.Signal(g.resample)
}

// ping says why the broker or the buffer is not making progress, if it is not.
func (g *Gateway) ping(ctx context.Context) error {
	if err := g.broker.Ping(ctx); err != nil {
		return fmt.Errorf("the broker is stuck: %w", err)
	}
	if err := g.store.Ping(ctx); err != nil {
		return fmt.Errorf("the buffer is stuck: %w", err)
	}
	return nil
}
