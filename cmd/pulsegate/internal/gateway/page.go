package gateway

import (
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
)

// pageSource shows a gateway on the status page, as a fleet of one.
type pageSource struct{ *Gateway }

func (s pageSource) Gateways() []web.Gateway {
	return []web.Gateway{{Name: s.name, Uplink: s.bridge.Uplink(), Health: s.health()}}
}

func (s pageSource) Devices(yield func(web.Verdict) bool) { slices.Values(s.Verdicts())(yield) }

func (s pageSource) History(gateway, device string) []web.Verdict {
	if gateway != s.name {
		return nil
	}
	history, _ := s.watcher.History(device)
	return s.date(history)
}

func (g *Gateway) counters() []web.Counter {
	counter := func(name, help string, value func() int64) web.Counter {
		return web.Counter{Name: name, Help: help, Value: func() float64 { return float64(value()) }}
	}
	return []web.Counter{
		counter("connections", "Open connections to the local broker.", func() int64 { return int64(g.broker.Stats().Connections) }),
		counter("connections_max", "The limit on connections.", func() int64 { return int64(g.broker.Stats().MaxConnections) }),
		counter("sessions", "Sessions, connected or not.", func() int64 { return int64(g.broker.Stats().Sessions) }),
		counter("queued_messages", "Messages that wait for local subscribers.", func() int64 { return g.broker.Stats().Queued }),
		counter("messages_received_total", "Publishes from local clients.", func() int64 { return g.broker.Stats().PublishesReceived }),
		counter("messages_sent_total", "Publishes to local subscribers.", func() int64 { return g.broker.Stats().PublishesSent }),
		counter("messages_refused_total", "Publishes that the buffer could not make safe.", func() int64 { return g.store.Stats().Refused }),
		counter("messages_forwarded_total", "Messages that the upstream acknowledged.", func() int64 { return g.bridge.Stats().Forwarded }),
		counter("uplink_bytes_total", "Bytes of IP packets on the uplink, in both directions.", func() int64 { return g.bridge.Stats().Bytes }),
		counter("commands_total", "Messages that came down from the upstream.", func() int64 { return g.bridge.Stats().Commands }),
		counter("access_refusals_total", "Publishes and subscriptions that no rule allows.", func() int64 { return g.broker.Stats().AccessRefusals }),
		counter("handshake_failures_total", "TLS handshakes that failed.", func() int64 { return g.broker.Stats().HandshakeFailures }),
		counter("disk_commits_total", "Transactions synced to disk.", func() int64 { return g.store.Stats().Commits }),
	}
}
