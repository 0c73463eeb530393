package edge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const acceptPause = 100 * time.Millisecond

// port is one listener.
type port struct {
	config *Listener // replaced, never changed: handshakes read it
	socket *poll.Listener
	paused deadline.Timer
}

// pause is for a port that cannot accept. It stays ready, so the loop would spin.
func (p *port) pause(poller *poll.Poller, timers *deadline.Schedule) {
	fd := p.socket.FD
	_ = poller.Watch(fd, poll.Readable, 0) // removal cannot fail
	p.paused.Fire = func() {
		if err := poller.Watch(fd, 0, poll.Readable); err != nil {
			timers.After(&p.paused, acceptPause)
		}
	}
	timers.After(&p.paused, acceptPause)
}

// ports are in the order of the listeners.
type ports []*port

func (ps ports) open(poller *poll.Poller) error {
	for _, p := range ps {
		socket, err := poll.Listen(p.config.Address)
		if err == nil {
			p.socket, err = socket, poller.Watch(socket.FD, 0, poll.Readable)
		}
		if err != nil {
			return fmt.Errorf("listener %s: %w", p.config.Address, err)
		}
	}
	return nil
}

func (ps ports) close() {
	for _, p := range ps {
		if p.socket != nil {
			p.socket.Close()
			p.socket = nil
		}
	}
}

// reconfigure gives each port the listener with its address and security, if there is a sound one.
func (ps ports) reconfigure(listeners []Listener, clock *clock.Clock) (faults error) {
	listeners = slices.Clone(listeners)
	for _, p := range ps {
		i := slices.IndexFunc(listeners, func(l Listener) bool {
			l = l.withDefaults()
			return l.Address == p.config.Address && l.Security == p.config.Security
		})
		if i < 0 {
			continue
		}
		ready, err := prepareListener(listeners[i], clock)
		p.config, faults = cmp.Or(ready, p.config), errors.Join(faults, err)
		listeners = slices.Delete(listeners, i, i+1)
	}
	return faults
}

// prepareListener fills in defaults, and makes a TLS listener verify its clients.
func prepareListener(l Listener, clock *clock.Clock) (*Listener, error) {
	l = l.withDefaults()
	switch l.Security {
	case PSK, Plain:
	case TLS:
		if l.TLS == nil || l.TLS.ClientCAs == nil && l.Users == nil && !l.Anonymous {
			return nil, fmt.Errorf("listener %s: a tls listener needs a certificate and a key, and a client CA or users", l.Address)
		}
		l.TLS = admission.ServerTLS(l.TLS, l.MinTLS, clock)
	default:
		return nil, fmt.Errorf("listener %s: security is %q, not psk, tls or plain", l.Address, l.Security)
	}
	return &l, nil
}
