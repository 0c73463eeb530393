// Package link is one MQTT connection to a broker, the same for every version
// of the protocol. It drives one paho client with the library's reconnection
// and storage off: what was not acknowledged is the caller's to send again.
// Outgoing publishes go around the libraries, which would keep a token or a
// timer for each, and make a kilobyte of garbage.
package link

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Version is the protocol level in CONNECT.
type Version = packet.Version

// The versions.
const (
	V31  = packet.V31
	V311 = packet.V311
	V5   = packet.V5
)

// MaxPacketSize is the most that MQTT can frame.
const MaxPacketSize = packet.MaxSize

// Options are the content of CONNECT, and where messages go.
type Options struct {
	Version            Version
	ClientID           string
	Username, Password string
	Clean              bool
	SessionExpiry      time.Duration // MQTT 5
	KeepAlive          time.Duration
	Will               *message.Message // without properties
	// UseAliases shortens the topics of publishes, where the broker allows it.
	UseAliases bool

	// MaxIncoming bounds the packets that are held in memory. Zero is MQTT's own limit.
	MaxIncoming int
	// IncomingNow, if set, is that bound as it changes. It may rise to OversizeFactor times MaxIncoming.
	IncomingNow func() int
	// ReceiveMaximum is how many unacknowledged messages the broker may send, on MQTT 5. Default 64.
	ReceiveMaximum uint16
	// Receive is called for each message, in order, perhaps before Connect returns.
	// While it blocks, nothing more is read.
	Receive func(Delivery)
}

// Delivery is a message from the broker.
type Delivery struct {
	message.Message
	// Oversize is the size of a packet over MaxIncoming, whose payload and properties were skipped.
	Oversize int
	// ID is the packet identifier, and Duplicate says that the broker has sent the packet before.
	ID        uint16
	Duplicate bool
	// Ack tells the broker. Call it in the order of arrival.
	Ack func()
}

// Terms are what CONNACK said, or MQTT's defaults.
type Terms struct {
	SessionPresent bool
	ReceiveMaximum int
	MaxPacketSize  int
	MaxQoS         byte
	Retain         bool
	KeepAlive      time.Duration
	SessionExpiry  time.Duration
	TopicAliases   int
}

// Ack is the broker's final answer to a publish.
type Ack struct {
	ID      uint16
	Refusal *Refusal // nil if it was accepted
	// After is how many messages came from the broker ahead of it. Receive may not have had them all yet.
	After uint64
}

// client is what differs between the two libraries.
type client interface {
	connect(context.Context) error
	subscribe(ctx context.Context, qos byte, asBridge bool, filters []string) (refused []string, err error)
	unsubscribe(ctx context.Context, filters []string) error
}

// Link is a connection that the broker accepted. Publish, Hold, Release and Acks
// belong to one goroutine; the rest is safe for concurrent use.
type Link struct {
	Terms
	options Options
	client  client
	wire    *wire

	done        chan struct{}
	workers     sync.WaitGroup
	pingTimeout atomic.Int64
	busy        atomic.Bool // in Receive
	acked       chan struct{}

	mu       sync.Mutex
	err      error
	inFlight idSet
	awaited  int // how many those are
	lastID   uint16
	aliases  *aliases // nil if none are used
	acks     []Ack
}

// Connect sends CONNECT on conn, which it takes over, and waits for CONNACK.
// A broker's refusal is a *Refusal.
func Connect(ctx context.Context, conn net.Conn, o Options) (*Link, error) {
	o.MaxIncoming = cmp.Or(o.MaxIncoming, MaxPacketSize)
	if o.IncomingNow == nil {
		o.IncomingNow = func() int { return o.MaxIncoming }
	}
	l := &Link{
		Terms:   Terms{ReceiveMaximum: math.MaxUint16, MaxPacketSize: MaxPacketSize, MaxQoS: 2, Retain: true, KeepAlive: o.KeepAlive, SessionExpiry: o.SessionExpiry},
		options: o, wire: newWire(conn, o.Version, o.IncomingNow),
		done: make(chan struct{}), acked: make(chan struct{}, 1),
	}
	l.SetPingTimeout(defaultPingTimeout)
	l.wire.in.accepted = func(id uint16) { l.acknowledge(Ack{ID: id}) }
	l.client = &client3{link: l}
	if o.Version == V5 {
		l.client = &client5{link: l}
	}
	l.workers.Go(func() { l.wire.flushUntil(l.done) })
	stop := context.AfterFunc(ctx, func() { l.fail(ctx.Err()) })
	err := l.client.connect(ctx)
	cancelled := !stop()
	if cancelled {
		err = ctx.Err()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	if o.UseAliases && l.TopicAliases > 0 {
		l.mu.Lock()
		l.aliases = newAliases(l.TopicAliases)
		l.mu.Unlock()
	}
	l.workers.Go(l.keepAlive)
	return l, nil
}

// Version returns the version in use.
func (l *Link) Version() Version { return l.options.Version }

// Hold keeps what is published from the network until Release, so that a burst is one write.
func (l *Link) Hold() { l.wire.hold(true) }

// Release ends Hold.
func (l *Link) Release() { l.wire.hold(false) }

// Flush waits until all that was queued is written.
func (l *Link) Flush(ctx context.Context) error {
	select {
	case <-l.wire.flushed():
		return nil
	case <-l.done:
		return l.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Acked receives when Acks has something new.
func (l *Link) Acked() <-chan struct{} { return l.acked }

// Acks returns the acknowledgements since the last call, and takes spare to hold the next ones.
func (l *Link) Acks(spare []Ack) []Ack {
	l.mu.Lock()
	defer l.mu.Unlock()
	acks := l.acks
	l.acks = spare[:0]
	return acks
}

// acknowledge ignores an id that is not in flight: such an answer proves nothing.
func (l *Link) acknowledge(ack Ack) {
	ack.After = l.wire.in.publishes // the goroutine that reads is the one that calls
	l.mu.Lock()
	known := l.inFlight.remove(ack.ID)
	if known {
		l.awaited--
		l.acks = append(l.acks, ack)
		if l.aliases != nil {
			l.aliases.answered(ack)
		}
	}
	l.mu.Unlock()
	if known {
		wake.Signal(l.acked)
	}
}

// Subscribe waits for SUBACK, and returns the filters that the broker refused.
func (l *Link) Subscribe(ctx context.Context, qos byte, filters ...string) (refused []string, err error) {
	return l.client.subscribe(ctx, qos, false, filters)
}

// Follow is Subscribe at QoS 1 for a bridge. On MQTT 5 it leaves out this
// link's own publishes, and keeps the retain flag of live messages.
func (l *Link) Follow(ctx context.Context, filters ...string) (refused []string, err error) {
	return l.client.subscribe(ctx, 1, true, filters)
}

// Unsubscribe waits for UNSUBACK.
func (l *Link) Unsubscribe(ctx context.Context, filters ...string) error {
	return l.client.unsubscribe(ctx, filters)
}

func (l *Link) deliver(m message.Message, id uint16, duplicate bool) {
	qos := m.QoS
	ack := func() {
		switch qos {
		case 1:
			l.wire.answer(packets.PUBACK<<4, id)
		case 2:
			l.wire.answer(packets.PUBREC<<4, id)
		}
	}
	delivery := Delivery{Message: m, Oversize: l.wire.in.nextOversize(), ID: id, Duplicate: duplicate, Ack: ack}
	if l.options.Receive != nil {
		l.busy.Store(true)
		l.options.Receive(delivery)
		l.busy.Store(false)
	}
}

// Done is closed when the link has ended. Acks may still hold something.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err says why the link ended: a *Refusal for the broker's DISCONNECT,
// ErrSilent, ErrClosed, or the network's error.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Disconnect sends DISCONNECT, so that the broker drops the will, and closes the
// link. It waits for the broker no longer than ctx lasts.
func (l *Link) Disconnect(ctx context.Context) { l.disconnect(ctx, disconnectPacket) }

// EndSession is Disconnect, and on MQTT 5 also has the broker discard the session.
func (l *Link) EndSession(ctx context.Context) {
	if l.Version() == V5 {
		l.disconnect(ctx, endSessionPacket)
	} else {
		l.Disconnect(ctx)
	}
}

func (l *Link) disconnect(ctx context.Context, goodbye []byte) {
	l.wire.send(goodbye)
	l.Release()
	// Closing first, with input unread, would reset the connection and could lose the packet.
	err := l.Flush(ctx)
	if err == nil {
		select {
		case <-l.done:
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	l.Close()
}

// Close drops the connection at once.
func (l *Link) Close() {
	l.fail(ErrClosed)
	l.workers.Wait()
}

// lost prefers the network's own error to a library's account of it.
func (l *Link) lost(err error) { l.fail(cmp.Or(l.wire.in.failure(), err)) }

func (l *Link) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = err
		l.wire.Close()
		close(l.done)
	}
}

// The ways in which a link ends on our side.
var (
	ErrClosed = errors.New("the connection was closed")
	ErrSilent = errors.New("the broker stopped answering")
)

// idSet is a set of packet identifiers.
type idSet [1 << 10]uint64

func (s *idSet) has(id uint16) bool { return s[id/64]&(1<<(id%64)) != 0 }
func (s *idSet) add(id uint16)      { s[id/64] |= 1 << (id % 64) }

func (s *idSet) remove(id uint16) (had bool) {
	had = s.has(id)
	s[id/64] &^= 1 << (id % 64)
	return had
}
