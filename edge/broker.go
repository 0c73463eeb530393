// Package edge is the gateway's local MQTT broker.
//
// One goroutine, the loop, owns every connection and session. In each round it
// reads the sockets that are ready, asks the store for one sync, and writes once
// to each connection that has something to hear. Only TLS handshakes and the
// wait for the disk run elsewhere.
package edge

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/index"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/throttle"
	"github.com/pulsegate/pulsegate/edge/wire"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// ErrStopped means that Run has returned.
var ErrStopped = errors.New("the broker has stopped")

// Broker serves MQTT 3.1, 3.1.1 and 5. Its methods are safe for concurrent use.
type Broker struct {
	store    *buffer.Store
	clock    *clock.Clock
	log      *slog.Logger
	observer Observer
	crowded  func(bool)
	hands    chan func() // to idle handshake goroutines; the loop closes it
	poller   *poll.Poller
	mailbox  mailbox
	shown    board
	helpers  sync.WaitGroup // handshakes, and the wait for the disk

	// The loop holds turn for each round. It guards everything below.
	turn     sync.Mutex
	settings *settings
	now      clock.Instant // read once a round
	resumed  clock.Instant // when the gateway last came out of a freeze or suspend
	timers   deadline.Schedule
	dozer    dozer
	journal  journal
	stats    Stats
	usage    usage

	ports []*port
	conns []*conn // by descriptor
	lobby lobby

	ready, dirty, awaiting worklist // to read, to write, and to look at after a commit
	stalled                fifo.Queue[*conn]
	incoming, outgoing     throttle.Line[*conn]
	paces                  map[string]*pace // by device
	pressure               pressure
	uploads                uploads
	readAhead              int // bytes, over all sockets
	work                   int // that the present turn has caused
	decoder                wire.Decoder
	scratch                [2][]byte // the second is for a connection that is being taken over

	sessions    map[sessionKey]*session
	certified   map[string]int // sessions of each device that has a certificate
	idle        list.List      // absent sessions with nothing queued, longest absent first
	lastSession uint64

	groups     *index.Index[*group]
	retained   retainedStore
	targets    []target // of the message being published
	published  uint64
	lastRow    uint64
	row        []byte // the value being stored
	ownWaiting fifo.Queue[ownMessage]
	receipts   fifo.Queue[receipt]
	sys        sysTopics
}

// New loads the stored sessions and retained messages. It opens no port.
func New(config Config, deps Deps) (*Broker, error) {
	b := &Broker{
		store: deps.Store, clock: deps.Clock, log: deps.Log, observer: deps.Observer, crowded: deps.Crowded,
		hands:     make(chan func()),
		now:       deps.Clock.Now(),
		journal:   newJournal(deps.Store),
		lobby:     lobby{capacity: maxHandshakes, hosts: map[netip.Addr]*host{}},
		paces:     map[string]*pace{},
		sessions:  map[sessionKey]*session{},
		certified: map[string]int{},
		retained:  retainedStore{expiring: map[*retainedMessage]struct{}{}},
		groups:    index.New[*group](),
		scratch:   [2][]byte{make([]byte, scratchSize), make([]byte, scratchSize)},
	}
	if b.log == nil {
		b.log = slog.New(slog.DiscardHandler)
	}
	b.sys = sysTopics{started: b.now, timer: deadline.Timer{Fire: b.refreshSys}}
	b.pressure.timer.Fire = b.relievePressure
	b.uploads.timer.Fire = b.evictStalledUploads
	if len(config.Listeners) == 0 {
		config.Listeners = []Listener{{}}
	}
	for _, listener := range config.Listeners {
		p, err := newPort(listener, b.clock)
		if err != nil {
			return nil, err
		}
		b.ports = append(b.ports, p)
	}
	b.apply(config)
	if err := b.load(); err != nil {
		return nil, fmt.Errorf("load sessions and retained messages: %w", err)
	}
	b.show()
	return b, nil
}

// Listen opens every port, or none. Run closes them.
func (b *Broker) Listen() (err error) {
	b.turn.Lock()
	defer b.turn.Unlock()
	if b.poller, err = poll.New(); err != nil {
		return err
	}
	for _, p := range b.ports {
		if err := b.open(p); err != nil {
			b.closePorts()
			b.poller.Close()
			b.poller = nil
			return err
		}
	}
	b.mailbox.wakeWith(b.poller)
	return nil
}

// Addrs returns the addresses of the open ports, in the order of the listeners.
func (b *Broker) Addrs() []net.Addr {
	b.turn.Lock()
	defer b.turn.Unlock()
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
	stopped := make(chan struct{})
	b.helpers.Go(func() { b.journal.watch(stopped, b.poller.Wake) })
	b.loop(ctx)
	close(stopped)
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
