package edge

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// settings is one Config, made ready for use. It never changes, so a handshake
// may read it from its own goroutine.
type settings struct {
	Config
	policy *access.Policy
}

// Reconfigure applies config to all that follows. When it returns, connections
// whose key or certificate no longer admits them have ended, and subscriptions
// that access no longer allows are gone. A listener is known by its address and
// security: adding or removing one needs a restart.
func (b *Broker) Reconfigure(config Config) {
	type check struct {
		conn     *conn
		listener *Listener
		stream   *tls.Conn
		err      error
	}
	var checks []check

	b.mu.Lock()
	b.timers.Now = b.timers.Clock.Now()
	oldKeys := b.settings.Keys
	b.apply(config)
	for identity, key := range oldKeys {
		if b.settings.revoked(credential{identity: identity, key: key}) {
			b.observer.Revoked(identity, b.timers.Now)
		}
	}
	for _, c := range b.conns.byFD {
		if c == nil || c.phase != awaitingConnect && c.phase != connected {
			continue
		}
		if stream, ok := c.stream.(*tls.Conn); ok {
			checks = append(checks, check{conn: c, listener: c.port.config, stream: stream})
		}
		if err := b.settings.stillAdmits(c); err != nil {
			b.revoke(c, err)
		} else if c.session != nil {
			c.lastTopic = topicRoute{}
			c.session.ApplyAccess(c.port.config.AccessAll)
			b.applyDeviceRate(c)
		}
	}
	for s := range b.sessions.All() {
		if s.Will != nil && b.settings.revoked(credential{identity: s.Will.Identity, key: s.Will.Key}) {
			s.CancelWill()
		}
	}
	b.sessions.TrimQueues()
	b.takeSnapshot()
	b.mu.Unlock()

	// Verifying thousands of chains takes seconds, so the loop runs meanwhile.
	for i, c := range checks {
		checks[i].err = c.listener.TLS.VerifyConnection(c.stream.ConnectionState())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timers.Now = b.timers.Clock.Now()
	for _, c := range checks {
		if c.err != nil && c.conn.phase < closing {
			b.revoke(c.conn, c.err)
		}
	}
	b.mailbox.post(func() {}) // a round writes the DISCONNECTs, and follows the new rates
}

func (b *Broker) apply(config Config) {
	config.Limits = config.Limits.WithDefaults()
	b.settings = &settings{Config: config, policy: access.NewPolicy(config.Gateway, config.Access)}
	limits := &config.Limits
	b.sessions.Config = session.Config{
		Policy: b.settings.policy, MaxSubscriptions: limits.MaxSubscriptions, MaxQueued: limits.MaxQueued, MaxQueuedBytes: limits.MaxQueuedBytes,
	}
	b.ledger.SetLimits(ledger.Limits{
		Connections: limits.MaxConnections, Sessions: limits.MaxSessions, RetainedTopics: limits.MaxRetained,
		RetainedBytes: limits.MaxRetainedBytes, QueueBytes: limits.MaxQueuedBytes, Disk: b.store.StateRoom(),
	})
	b.flow.incoming.SetRate(config.Limits.IncomingRate, b.timers.Now)
	b.flow.outgoing.SetRate(config.Limits.OutgoingRate, b.timers.Now)

	listeners := slices.Clone(config.Listeners)
	for _, p := range b.ports {
		i := slices.IndexFunc(listeners, func(l Listener) bool {
			l = l.withDefaults()
			return l.Address == p.config.Address && l.Security == p.config.Security
		})
		if i < 0 {
			continue
		}
		if ready, err := prepareListener(listeners[i], b.timers.Clock); err != nil {
			b.log.Error("a listener keeps its old settings", "error", err)
		} else {
			p.config = ready
		}
		listeners = slices.Delete(listeners, i, i+1)
	}
}

// prepareListener fills in defaults, and makes a TLS listener demand certificates.
func prepareListener(l Listener, clock *clock.Clock) (*Listener, error) {
	l = l.withDefaults()
	switch l.Security {
	case PSK, Plain:
	case TLS:
		// With no ClientCAs, crypto/tls would trust every public authority.
		if l.TLS == nil || l.TLS.ClientCAs == nil {
			return nil, fmt.Errorf("listener %s: a tls listener needs a certificate, a key and a client CA", l.Address)
		}
		l.TLS = admission.RequireCertificates(l.TLS, l.MinTLS, clock)
	default:
		return nil, fmt.Errorf("listener %s: security is %q, not psk, tls or plain", l.Address, l.Security)
	}
	return &l, nil
}

// credential is what a handshake proved.
type credential struct {
	identity string // a PSK identity, or the name in a certificate
	key      []byte
	shared   bool
}

// namesDevice is false where the client id does.
func (c credential) namesDevice() bool { return c.identity != "" && !c.shared }

func (s *settings) isShared(identity string) bool { return slices.Contains(s.Shared, identity) }

func (s *settings) hasOwnKey(name string) bool { return s.Keys[name] != nil && !s.isShared(name) }

func (s *settings) revoked(proof credential) bool {
	return proof.key != nil && !bytes.Equal(s.Keys[proof.identity], proof.key)
}

// stillAdmits says why c could not connect now as it did, if it could not.
func (s *settings) stillAdmits(c *conn) error {
	proof := c.credential
	switch {
	case s.revoked(proof):
		return errors.New("its key was revoked or replaced")
	case proof.key != nil && proof.shared != s.isShared(proof.identity):
		return errors.New("its identity entered or left keys.shared")
	case c.session != nil && !proof.namesDevice() && s.hasOwnKey(c.session.Device):
		return errors.New("its name now has a key of its own")
	}
	return nil
}
