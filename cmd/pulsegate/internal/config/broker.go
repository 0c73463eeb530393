package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/access"
)

func (listener *Listener) fillDefaults() {
	listener.Security = cmp.Or(listener.Security, string(edge.PSK))
	listener.Access = cmp.Or(listener.Access, "own")
	// A plain port is opened only where the config says so in full.
	if listener.Security != string(edge.Plain) {
		listener.Address = cmp.Or(listener.Address, ":8883")
	}
	listener.MinTLS = cmp.Or(listener.MinTLS, "1.2")
}

func (l *loader) broker() {
	f := l.File
	l.Edge = edge.Config{Gateway: f.Name(), Shared: f.Keys.Shared}
	for i, listener := range f.Listeners {
		key := fmt.Sprintf("listener[%d]", i)
		l.Edge.Listeners = append(l.Edge.Listeners, l.listener(key, listener))
		taken := func(other Listener) bool { return other.Address == listener.Address }
		if slices.ContainsFunc(f.Listeners[:i], taken) && !strings.HasSuffix(listener.Address, ":0") {
			l.refuse(key+".address", "an earlier listener already has %q", listener.Address)
		}
	}
	listeners, faulty, err := f.withUsers(l.Edge.Listeners)
	if l.check(fmt.Sprintf("listener[%d].password_file", faulty), err) {
		l.Edge.Listeners = listeners
	}
	set, err := keys.Load(f.Keys.File)
	l.Edge.Keys = set
	if err != nil {
		l.problems = append(l.problems, err) // it names the key file's own line
	}
}

func (l *loader) listener(key string, written Listener) edge.Listener {
	listener := edge.Listener{
		Address:  written.Address,
		Security: choose(l, key+".security", written.Security, map[string]edge.Security{"psk": edge.PSK, "tls": edge.TLS, "plain": edge.Plain}),
		Access:   choose(l, key+".access", written.Access, map[string]access.Mode{"own": access.Own, "all": access.All, "rules": access.Rules}),
		MinTLS: choose(l, key+".min_tls", written.MinTLS, map[string]uint16{
			"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13,
		}),
	}
	if written.Address == "" {
		l.refuse(key+".address", `a plain listener needs one; "127.0.0.1:1883" serves programs on this box`)
	} else {
		l.address(key+".address", written.Address)
	}
	switch {
	case listener.Security == edge.TLS:
		listener.TLS = l.certificates(key, written)
	case written.CertFile+written.KeyFile+written.CAFile+written.CRLFile != "":
		l.refuse(key+".security", `certificates are set, and only security = "tls" uses them`)
	case listener.Security == edge.Plain && written.MinTLS != "1.2":
		l.refuse(key+".min_tls", `a plain listener has no TLS; did you mean security = "psk"?`)
	}
	l.logins(key, written, &listener)
	return listener
}

func defaultLimits() Limits {
	d := edge.Limits{}.WithDefaults()
	return Limits{
		MaxMessage: Size(d.MaxMessage), MaxConnections: d.MaxConnections, WarnConnectionsPercent: d.WarnConnectionsPercent,
		MaxSessions: d.MaxSessions, MaxSubscriptions: d.MaxSubscriptions,
		MaxRetained: d.MaxRetained, MaxRetainedBytes: Size(d.MaxRetainedBytes),
		MaxQueued: d.MaxQueued, MaxQueuedBytes: Size(d.MaxQueuedBytes), MaxTopicLevels: d.MaxTopicLevels,
		SessionExpiry: Duration(d.SessionExpiry), ConnectTimeout: Duration(d.ConnectTimeout),
	}
}

const (
	largestPacket = 256 << 20 // that MQTT can frame
	// A CONNECT has to fit.
	smallestPacket = 64
	decade         = Duration(10 * 365 * 24 * time.Hour)
)

func (l *loader) limits() edge.Limits {
	w := l.File.Limits
	count := func(name string, value int) int { return within(l, "limits."+name, value, 1, math.MaxInt32) }
	if least := max(edge.MinMemory, edge.MemoryPerMessage*min(w.MaxMessage, largestPacket)); w.Memory != 0 && w.Memory < least {
		l.refuse("limits.memory", "%v is too little: with a max_message of %v, the least is %v", w.Memory, w.MaxMessage, least)
	}
	return edge.Limits{
		IncomingRate: int64(w.IncomingRate), OutgoingRate: int64(w.OutgoingRate), DeviceRate: int64(w.DeviceRate), Memory: int64(w.Memory),

		MaxMessage:             int(within(l, "limits.max_message", w.MaxMessage, smallestPacket, largestPacket)),
		MaxConnections:         count("max_connections", w.MaxConnections),
		WarnConnectionsPercent: within(l, "limits.warn_connections_percent", w.WarnConnectionsPercent, 1, 100),
		MaxSessions:            count("max_sessions", w.MaxSessions),
		MaxSubscriptions:       count("max_subscriptions", w.MaxSubscriptions),
		MaxRetained:            count("max_retained", w.MaxRetained),
		MaxRetainedBytes:       int(within(l, "limits.max_retained_bytes", w.MaxRetainedBytes, smallestPacket, 1<<30)),
		MaxQueued:              count("max_queued", w.MaxQueued),
		MaxQueuedBytes:         int(within(l, "limits.max_queued_bytes", w.MaxQueuedBytes, smallestPacket, 1<<30)),
		MaxTopicLevels:         count("max_topic_levels", w.MaxTopicLevels),
		SessionExpiry:          time.Duration(within(l, "limits.session_expiry", w.SessionExpiry, Duration(time.Second), decade)),
		ConnectTimeout:         time.Duration(within(l, "limits.connect_timeout", w.ConnectTimeout, Duration(100*time.Millisecond), Duration(time.Hour))),
	}
}

func (l *loader) access() (rules []edge.Rule) {
	for i, written := range l.File.Access {
		key := fmt.Sprintf("access[%d].", i)
		for _, who := range []struct {
			name string
			list []string
		}{{"devices", written.Devices}, {"users", written.Users}, {"listeners", written.Listeners}} {
			if who.list != nil && len(who.list) == 0 {
				l.refuse(key+who.name, "the list is empty; name some %s, or leave it out to mean all of them", who.name)
			}
		}
		for _, address := range written.Listeners {
			if !slices.ContainsFunc(l.File.Listeners, func(listener Listener) bool { return listener.Address == address }) {
				l.refuse(key+"listeners", "no [[listener]] has the address %q", address)
			}
		}
		l.check(key+"devices", edge.Rule{Devices: written.Devices}.Check())
		l.check(key+"users", edge.Rule{Users: written.Users}.Check())
		l.check(key+"publish", edge.Rule{Publish: written.Publish}.Check())
		l.check(key+"subscribe", edge.Rule{Subscribe: written.Subscribe}.Check())
		l.check(key+"deny", edge.Rule{Deny: written.Deny}.Check())
		rules = append(rules, edge.Rule(written))
	}
	return rules
}
