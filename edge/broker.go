// Package edge is the gateway's local MQTT broker.
//
// One goroutine, the loop, owns every connection and session. In each round it
// reads the sockets that are ready, asks the store for one sync, and writes once
// to each connection that has output. Only handshakes, password hashes and the
// wait for the disk run elsewhere.
package edge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/throttle"
)

// ErrStopped means that Run has returned.
var ErrStopped = errors.New("the broker has stopped")

// Broker serves MQTT 3.1, 3.1.1 and 5. Its methods are safe for concurrent use.
type Broker struct {
	store    *buffer.Store
	log      *slog.Logger
	observer Observer
	poller   *poll.Poller
	mailbox  mailbox
	stats    meter
	limited  limitedDevices

	// The loop holds mu for each round. It guards everything below.
	mu       sync.Mutex
	settings *settings
	timers   deadline.Schedule

	// What clients have, and the way of a message to it.
	journal   *journal.Journal
	ledger    *ledger.Ledger
	sessions  *session.Table
	retained  *retained.Store
	router    *router.Router
	injector  *router.Injector
	wills     *router.Wills
	sys       sysTopics
	reclaimer reclaimer
	forgotten map[string]bool // devices whose holdings the next round frees

	// Their connections.
	ports     ports
	admission *admission.Queue[*conn]
	logins    logins
	conns     connections
	reader    reader
	sender    sender
	coalescer coalescer

	// What a connection may have to wait for.
	rates         readRates
	transfers     transfers
	backpressure  backpressure
	unwritten     unwrittenRows
	awaitingStore []*conn
}

// New loads the stored sessions and retained messages. It opens no port.
func New(config Config, deps Deps) (*Broker, error) {
	b := &Broker{
		store:     deps.Store,
		log:       deps.Log,
		observer:  deps.Observer,
		timers:    deadline.Schedule{Clock: deps.Clock, Now: deps.Clock.Now()},
		admission: admission.New[*conn](),
		journal:   journal.New(deps.Store),
	}
	b.assembleState(config.Version)
	b.assembleConnections()
	for _, listener := range config.Listeners {
		ready, err := prepareListener(listener, deps.Clock)
		if err != nil {
			return nil, err
		}
		b.ports = append(b.ports, &port{config: ready})
	}
	b.apply(config)
	if err := b.load(deps.Known); err != nil {
		return nil, fmt.Errorf("load sessions and retained messages: %w", err)
	}
	return b, nil
}

// assembleState makes the parts that hold and route what clients have.
func (b *Broker) assembleState(version string) {
	b.limited = limitedDevices{log: b.log, store: b.store, timers: &b.timers}
	b.ledger, b.retained = ledger.New(b.limited.noteShortage), retained.New(b.journal, &b.timers)
	b.sessions = session.NewTable(session.Deps{
		Journal: b.journal, Ledger: b.ledger, Retained: b.retained, Timers: &b.timers, Log: b.log, Dropped: b.stats.noteDropped,
		Overflowed:  func(a *ledger.Account) { b.limited.note(a.Owner, ledger.QueueMemory.Cause(), errQueueFull) },
		PublishWill: func(s *session.Session, m message.Message) { b.wills.Add(s, m) },
	})
	b.stats = meter{ledger: b.ledger, sessions: b.sessions, store: b.store}
	b.router = &router.Router{
		Journal: b.journal, Retained: b.retained, Sessions: b.sessions, Timers: &b.timers, Log: b.log,
		SendAtOnce: b.sender.sendAtOnce, Congested: b.backpressure.congested, NotRetained: func() { b.stats.noRetainedRoom = b.timers.Now },
	}
	b.injector = &router.Injector{
		Router: b.router, Store: b.store, Ledger: b.ledger, HoldsUp: b.unwritten.holdsUp, Dropped: b.stats.noteDropped,
		Admits: func(topic string) bool { return b.settings.admitsCommand(topic) },
	}
	b.wills = router.NewWills(b.injector)
	b.sys = sysTopics{router: b.router, stats: &b.stats, version: version, started: b.timers.Now, timer: deadline.Timer{Fire: b.sys.refresh}}
	b.reclaimer = reclaimer{
		ledger: b.ledger, sessions: b.sessions, retained: b.retained, conns: &b.conns, stats: &b.stats, timers: &b.timers, log: b.log, evict: b.evict,
	}
}

// assembleConnections makes the parts that serve connections.
func (b *Broker) assembleConnections() {
	conns, timers := &b.conns, &b.timers
	b.conns = connections{
		timers: timers, abandon: b.abandon,
		readable: worklist{flag: inReadable}, writable: worklist{flag: inWritable}, awaitingSync: worklist{flag: inAwaitingSync},
	}
	b.logins = logins{checker: login.NewChecker(), mailbox: &b.mailbox, answered: b.retryConnect}
	b.reader = reader{scratch: make([]byte, scratchSize), takeoverScratch: make([]byte, scratchSize), scanScratch: make([]byte, readChunk)}
	b.sender = sender{conns: conns, journal: b.journal, timers: timers, transfers: &b.transfers, stats: &b.stats, coalescer: &b.coalescer, fail: b.fail}
	b.rates = readRates{
		conns: conns, timers: timers, limited: &b.limited, devices: throttle.NewPerDevice(timers, b.rates.offerToShared),
		read: func(c *conn, limit int) { b.read(c, limit, b.reader.scratch) },
	}
	b.transfers = transfers{
		conns: conns, ledger: b.ledger, timers: timers, evict: b.evict,
		downloads: worklist{flag: inOutputLine}, timer: deadline.Timer{Fire: b.transfers.evictStalled},
	}
	b.backpressure = backpressure{conns: conns, timers: timers, outgoing: &b.sender.rate, timer: deadline.Timer{Fire: b.backpressure.release}}
	b.unwritten = unwrittenRows{journal: b.journal, ledger: b.ledger, conns: conns, injector: b.injector}
}

// load reads the stored state, and frees that of keys and users which have gone since.
func (b *Broker) load(known []string) error {
	inRetained, retainedErr := b.retained.Load(b.ledger, b.settings.guessRetainedOwner)
	inSessions, sessionsErr := b.sessions.Load(b.settings.guessSessionOwner)
	if err := errors.Join(sessionsErr, retainedErr, b.injector.Load(known)); err != nil {
		return err
	}
	if damaged := inSessions + inRetained; damaged > 0 {
		b.log.Warn("removed stored rows of sessions or retained messages that cannot be read", "rows", damaged)
	}
	// With no keys at all, the key file is likelier to be lost than to have been emptied.
	b.reclaimer.free(func(a *ledger.Account) bool {
		return b.settings.withdrawn(a) && (len(b.settings.Keys) > 0 || !strings.HasPrefix(a.Source, identitySource))
	})
	b.ledger.Tolerate()
	b.stats.takeSnapshot()
	return nil
}

// Listen opens every port, or none. Run closes them.
func (b *Broker) Listen() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.poller, err = poll.New()
	if err != nil {
		return err
	}
	if err := b.ports.open(b.poller); err != nil {
		b.ports.close()
		b.poller.Close()
		b.poller = nil
		return err
	}
	b.conns.poller = b.poller
	b.mailbox.wakeWith(b.poller)
	return nil
}

// Addrs returns the addresses of the open ports, in the order of the listeners.
func (b *Broker) Addrs() []net.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	var addresses []net.Addr
	for _, p := range b.ports {
		if p.socket != nil {
			addresses = append(addresses, p.socket.Addr)
		}
	}
	return addresses
}

// Run serves until ctx ends, and returns once every connection is closed and
// the store has been given all that it must keep. Listen comes first.
func (b *Broker) Run(ctx context.Context) error {
	if b.poller == nil {
		return errors.New("the broker is not listening")
	}
	defer context.AfterFunc(ctx, b.poller.Wake)()
	var watcher sync.WaitGroup
	watcher.Go(func() { b.journal.Watch(ctx.Done(), b.poller.Wake) })
	b.loop(ctx)
	watcher.Wait()
	b.logins.checker.Close()
	return b.shutDown()
}

// Ping returns once the loop has shown that it is not stuck.
func (b *Broker) Ping(ctx context.Context) error {
	answered := make(chan struct{})
	if !b.mailbox.post(func() { close(answered) }) {
		return ErrStopped
	}
	select {
	case <-answered:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the broker's loop does not answer: %w", ctx.Err())
	}
}
