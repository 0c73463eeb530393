package edge

import (
	"crypto/tls"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/edge/session"
)

// settings is one Config, made ready for use. It never changes, so a handshake
// may read it from its own goroutine.
type settings struct {
	Config
	policy *access.Policy
	named  map[string]bool // devices whose name no client id may take
}

// Reconfigure applies config to all that follows. When it returns, connections
// whose key, password or certificate no longer admits them have ended, and
// subscriptions that access no longer allows are gone. A listener is known by its address and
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
	old := b.settings
	b.apply(config)
	b.revokeAbsent(old)
	for c := range b.conns.all {
		if c.phase != awaitingConnect && c.phase != connected {
			continue
		}
		if stream := c.tlsConn(); stream != nil {
			checks = append(checks, check{conn: c, listener: c.port.config, stream: stream})
		}
		err := b.settings.stillAdmits(c)
		if err == nil && c.session != nil {
			err = b.settings.reidentify(c)
		}
		if err != nil {
			b.revoke(c, err)
		} else if c.session != nil {
			c.lastTopic = router.Route{}
			b.rates.apply(c)
		}
	}
	b.reclaimer.free(func(a *ledger.Account) bool { return b.settings.withdrawn(a) && !old.withdrawn(a) })
	b.stats.takeSnapshot()
	b.mu.Unlock()

	// Verifying thousands of chains takes seconds, so the loop runs meanwhile.
	for i, c := range checks {
		checks[i].err = c.listener.TLS.VerifyConnection(c.stream.ConnectionState())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timers.Now = b.timers.Clock.Now()
	withdrawn := map[*ledger.Account]bool{}
	for _, c := range checks {
		if c.err != nil && c.conn.phase < closing {
			withdrawn[c.conn.account] = admission.IsRevocation(c.err)
			b.revoke(c.conn, c.err)
		}
	}
	// A device that is also connected with a good certificate has only been given a new one.
	for _, c := range checks {
		if c.err == nil {
			delete(withdrawn, c.conn.account)
		}
	}
	b.reclaimer.free(func(a *ledger.Account) bool { return withdrawn[a] && !a.Shared })
	b.stats.takeSnapshot()
	b.mailbox.post(func() {}) // a round writes the DISCONNECTs, and follows the new rates
}

// revokeAbsent tells the observer whose key or password has gone since old, and cancels
// the delayed wills that were left with one.
func (b *Broker) revokeAbsent(old *settings) {
	identities, users := b.settings.revokedSince(old)
	for _, names := range []map[string]bool{identities, users} {
		for name := range names {
			b.observer.Revoked(topic.EscapeLevel(name), b.timers.Now)
		}
	}
	b.sessions.RemoveLingeringWills() // of all, since a row does not say which key or certificate left it
	for s := range b.sessions.All() {
		if s.Conn != nil || s.Will == nil {
			continue
		}
		// A will from before a restart knows its identity only by its account.
		identity, byKey := strings.CutPrefix(s.Account().Source, identitySource)
		if byKey && identities[identity] || identities[s.Will.Identity] || users[s.Login] {
			s.RevokeWill()
		}
	}
}

func (b *Broker) apply(config Config) {
	config.Limits = config.limits(boxMemory())
	b.settings = &settings{Config: config, policy: access.NewPolicy(config.Gateway, config.Access)}
	b.settings.named = b.settings.ownNames()
	limits := &config.Limits
	b.sessions.Config = session.Config{
		Policy: b.settings.policy, MaxSubscriptions: limits.MaxSubscriptions, MaxQueued: limits.MaxQueued, MaxQueuedBytes: limits.MaxQueuedBytes,
	}
	b.stats.MaxMemory, b.stats.MaxConnections, b.stats.warnPercent = limits.Memory, limits.MaxConnections, limits.WarnConnectionsPercent
	b.router.Config = router.Config{GoesUp: config.Route, ComesDown: config.ComesDown}
	b.ledger.SetLimits(ledger.Limits{
		Connections: limits.MaxConnections, Sessions: limits.MaxSessions, RetainedTopics: limits.MaxRetained,
		RetainedBytes: limits.MaxRetainedBytes, Memory: limits.Memory, Disk: b.store.StateRoom(),
	})
	// The handshakes of one host, which may have half, then take a third of its share.
	b.admission.Capacity = int(min(limits.Memory/(6*handshakeMemory), admission.MaxRunning))
	b.rates.deviceRate = limits.DeviceRate
	b.transfers.timeout = min(transferTimeout, limits.ConnectTimeout)
	b.rates.shared.SetRate(limits.IncomingRate, b.timers.Now)
	b.sender.rate.SetRate(limits.OutgoingRate, b.timers.Now)
	if err := b.ports.reconfigure(config.Listeners, b.timers.Clock); err != nil {
		b.log.Error("a listener keeps its old settings", "error", err)
	}
}
