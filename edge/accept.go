package edge

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
)

const (
	// Connections that have not finished CONNECT. A large fleet that returns at
	// once fits; each costs under a kilobyte until its handshake runs.
	maxPending = 16_384
	// Descriptors that are left for the database, the uplink and the commands.
	reservedDescriptors = 64
	acceptsPerRound     = 128
)

func (b *Broker) accept(p *port) {
	budget := socketBudget()
	for range acceptsPerRound {
		socket, err := p.socket.Accept()
		if errors.Is(err, poll.ErrWouldBlock) {
			return
		}
		if err != nil {
			b.log.Error("cannot accept connections for now", "listener", p.config.Address, "error", err)
			if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
				b.stats.noDescriptors = b.timers.Now
			}
			p.pause(b.poller, &b.timers)
			return
		}
		b.admit(p, socket)
		b.reclaimer.enforce()
		overBudget := b.conns.open > budget
		if overBudget {
			b.stats.noDescriptors = b.timers.Now
			b.log.Error("out of file descriptors: raise the limit (LimitNOFILE)", "connections", b.ledger.Used(ledger.Connections))
		}
		if pending := b.admission.Counts().Pending; overBudget && pending > 0 || pending > maxPending {
			b.closePending(b.admission.Victim(), errors.New("there is no room for more connections"))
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
	c := &conn{broker: b, port: p, socket: socket, stream: socket, phase: accepted}
	if p.config.Security == Plain && !p.config.WebSocket {
		c.phase = awaitingConnect
	}
	c.pending = b.admission.Add(c, socket.Remote.Addr(), b.timers.Tick(b.settings.Limits.ConnectTimeout))
	c.timer.Fire = c.timeUp
	b.timers.Set(&c.timer, c.pending.Deadline)
	b.conns.add(c)
	c.lastHeard = b.timers.Now
	c.chargeTo(b.ledger.Account(pendingOwner(socket.Remote.Addr())))
	b.observer.Accepted(socket.Remote.Addr(), b.timers.Now)
	b.conns.watch(c)
}

func (b *Broker) leaveAdmission(c *conn) {
	if c.pending != nil {
		b.admission.Remove(c.pending)
		c.abandonLogin()
		c.pending = nil
	}
}

func (b *Broker) startHandshake(p *admission.Pending[*conn]) {
	c, settings, listener := p.Conn, b.settings, p.Conn.port.config
	c.phase = handshaking
	c.socket.Lend(p.Readable)
	c.recharge()
	b.timers.After(&c.timer, 0)
	b.admission.Go(func() {
		stream, proof, err := settings.handshake(c.socket, listener)
		b.mailbox.post(func() {
			b.admission.Finished(p)
			c.socket.Lend(nil)
			c.phase, c.stream, c.credential = awaitingConnect, stream, proof
			if certified := c.tlsConn(); certified != nil && err == nil && listener != c.port.config {
				err = c.port.config.TLS.VerifyConnection(certified.ConnectionState())
			}
			b.finishHandshake(c, err)
		})
	})
}

func (b *Broker) checkPending(c *conn) {
	err := b.admission.Check(c.pending, b.timers.Now, c.socket.AwaitsPeer())
	if err != nil {
		b.closePending(c, err)
		return
	}
	b.timers.After(&c.timer, 0)
	c.recharge()
}

func (b *Broker) finishHandshake(c *conn, err error) {
	if c.ending != 0 {
		b.release(c)
		return
	}
	if err == nil {
		err = b.settings.stillAdmits(c) // there may have been a reload meanwhile
	}
	if admission.IsRevocation(err) {
		b.observer.RefusedCertificate(c.fingerprint(), b.timers.Now)
	}
	if err != nil {
		b.stats.HandshakeFailures++
		admission.LogFailure(b.log.With("from", c.socket.Remote, "listener", c.port.config.Address), err)
		c.dropStream()
		b.end(c, EndedByGateway, nil)
		return
	}
	c.recharge()
	b.timers.Set(&c.timer, c.pending.Deadline)
	b.conns.readable.add(c) // CONNECT may have come with the handshake's last bytes
}
