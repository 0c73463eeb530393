package edge

import (
	"container/list"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Connections that have not finished CONNECT. A large fleet that returns at
	// once fits; each costs under a kilobyte until its handshake runs.
	maxGuests = 16_384
	// Descriptors that are left for the database, the uplink and the commands.
	reservedDescriptors = 64
	acceptsPerRound     = 128
	acceptPause         = 100 * time.Millisecond
)

// port is one listener.
type port struct {
	config *Listener // replaced, never changed: handshakes read it
	socket *poll.Listener
	pause  deadline.Timer
}

func newPort(l Listener, clock *clock.Clock) (*port, error) {
	config, err := prepareListener(l, clock)
	return &port{config: config}, err
}

func (b *Broker) open(p *port) error {
	socket, err := poll.Listen(p.config.Address)
	if err != nil {
		return fmt.Errorf("listener %s: %w", p.config.Address, err)
	}
	p.socket = socket
	p.pause.Fire = func() {
		if b.poller.Watch(socket.FD, 0, poll.Readable) != nil {
			b.timers.Set(&p.pause, b.after(acceptPause))
		}
	}
	return b.poller.Watch(socket.FD, 0, poll.Readable)
}

func (b *Broker) closePorts() {
	for _, p := range b.ports {
		if p.socket != nil {
			p.socket.Close()
			p.socket = nil
		}
	}
}

// lobby holds the connections that have not finished CONNECT. It keeps them by
// host, so that the noisiest is the one that waits or makes way.
type lobby struct {
	hosts  map[netip.Addr]*host
	guests int
	// Handshakes: how many may exist, how many do, and how many of those are busy.
	capacity, running, busy int
	crowded                 bool
	turns                   fifo.Queue[*host] // hosts that could start one
	sockets                 int               // every accepted socket, in the lobby or not
	// When descriptors last ran out.
	exhausted clock.Instant
}

type host struct {
	address netip.Addr
	guests  list.List // of *conn, oldest first
	waiting list.List // of *conn, those that wait for a handshake
	running int
	hasTurn bool
}

// guest is a connection's place in the lobby.
type guest struct {
	host           *host
	place, waiting *list.Element
	deadline       clock.Instant
	started        clock.Instant // its handshake
	busy           bool
	readable       chan struct{} // to its handshake; the loop closes it to give up
}

func (b *Broker) accept(p *port) {
	budget := socketBudget()
	for range acceptsPerRound {
		socket, err := p.socket.Accept()
		if errors.Is(err, poll.ErrWouldBlock) {
			return
		}
		if err != nil {
			// The port stays ready, so without a pause the loop would spin.
			b.log.Error("cannot accept connections for now", "listener", p.config.Address, "error", err)
			if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
				b.lobby.exhausted = b.now
			}
			_ = b.poller.Watch(p.socket.FD, poll.Readable, 0) // removal cannot fail
			b.timers.Set(&p.pause, b.after(acceptPause))
			return
		}
		b.admit(p, socket)
		if b.lobby.sockets > budget {
			b.lobby.exhausted = b.now
			b.log.Error("out of file descriptors: raise the limit (LimitNOFILE)", "connections", b.stats.Connections)
		}
		if b.lobby.sockets > budget || b.lobby.guests > maxGuests {
			b.evictGuest()
		}
	}
}

func socketBudget() int {
	limit := unix.Rlimit{Cur: math.MaxInt32}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // without it, EMFILE is handled all the same
	descriptors := int(min(limit.Cur, math.MaxInt32))
	return max(descriptors-reservedDescriptors, descriptors/2)
}

func (b *Broker) admit(p *port, socket *poll.Socket) {
	address := socket.Remote.Addr()
	h := b.lobby.hosts[address]
	if h == nil {
		h = &host{address: address}
		b.lobby.hosts[address] = h
	}
	c := &conn{broker: b, port: p, socket: socket, stream: socket, phase: silent}
	if p.config.Security == Plain {
		c.phase = unnamed
	}
	c.guest = &guest{host: h, place: h.guests.PushBack(c), deadline: b.after(b.settings.Limits.ConnectTimeout)}
	c.timer.Fire = c.timeUp
	b.timers.Set(&c.timer, c.guest.deadline)
	b.lobby.guests++
	b.lobby.sockets++
	for len(b.conns) <= socket.FD() {
		b.conns = append(b.conns, nil)
	}
	b.conns[socket.FD()] = c
	if b.observer != nil {
		b.observer.Accepted(address, b.now)
	}
	b.watch(c)
}

// evictGuest closes the oldest unnamed connection of the host that has the most.
func (b *Broker) evictGuest() {
	var noisiest *host
	for _, h := range b.lobby.hosts {
		if h.guests.Len() > 0 && (noisiest == nil || h.guests.Len() > noisiest.guests.Len()) {
			noisiest = h
		}
	}
	if noisiest != nil {
		b.turnAway(noisiest.guests.Front().Value.(*conn), "there is no room for more connections")
	}
}

// turnAway closes a connection that never finished CONNECT.
func (b *Broker) turnAway(c *conn, why string) {
	b.stats.ConnectRefusals++
	b.log.Info("closed a connection before CONNECT", "from", c.socket.Remote, "reason", why)
	b.end(c, EndedByNetwork, nil)
}

func (b *Broker) leaveLobby(c *conn) {
	g := c.guest
	if g == nil {
		return
	}
	c.guest = nil
	g.host.guests.Remove(g.place)
	if g.waiting != nil {
		g.host.waiting.Remove(g.waiting)
	}
	b.lobby.guests--
	b.lobby.review(g.host)
}

// review gives h a turn if it can use one, and forgets it once it has left.
func (l *lobby) review(h *host) {
	switch {
	case h.guests.Len() == 0 && h.running == 0:
		if l.hosts[h.address] == h {
			delete(l.hosts, h.address)
		}
	case !h.hasTurn && h.waiting.Len() > 0 && h.running < l.capacity/2:
		h.hasTurn = true
		l.turns.Push(h)
	}
}
