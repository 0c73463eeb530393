package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/pulsegate/pulsegate/bridge"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge"
)

// pageSource shows a gateway on the status page, as a fleet of one.
type pageSource struct {
	roster roster
	config *liveConfig
	status func() control.Status
	ping   func(context.Context) error
	bridge *bridge.Bridge
}

func (s pageSource) Ping(ctx context.Context) error { return s.ping(ctx) }

func (s pageSource) Gateways() []web.Gateway {
	now := s.status()
	return []web.Gateway{{Name: now.Gateway, Uplink: now.Uplink, Health: now.Health, Incidents: now.Incidents, NextSteps: s.nextSteps(now)}}
}

// nextSteps tells a new operator what the gateway still lacks.
func (s pageSource) nextSteps(status control.Status) (steps []string) {
	c := s.config.applied.Load()
	switch history.UplinkState(status.Uplink) {
	case history.Down:
		if s.bridge.Stats().Forwarded == 0 {
			steps = append(steps, fmt.Sprintf("Nothing has gone upstream since the gateway started. The broker is set by `urls` under `[upstream]` in `%s`. "+
				"`pulsegate check --upstream` tries it step by step.", c.Path))
		}
	case history.NotSet:
		steps = append(steps, fmt.Sprintf("No upstream is set, so messages stay in the buffer. Add `urls = [\"mqtts://broker.example\"]` "+
			"under `[upstream]` in `%s`, and run `pulsegate reload`.", c.Path))
	}
	for _, n := range status.Devices {
		if n > 0 {
			return steps
		}
	}
	var ports []string
	for _, l := range status.Listeners {
		ports = append(ports, describeListener(l))
	}
	heartbeat := strings.ReplaceAll(c.File.Liveness.HeartbeatTopic(), "{device}", "NAME")
	return append(steps, fmt.Sprintf("No device has connected yet. Devices connect to %s, and send heartbeats on `%s`.", strings.Join(ports, " or "), heartbeat))
}

func describeListener(l control.Listener) string {
	how := map[string]string{"psk": "TLS with a pre-shared key", "plain": "no TLS"}[l.Security]
	place := "`" + l.Address + "`"
	if address, err := netip.ParseAddrPort(l.Address); err == nil && address.Addr().IsUnspecified() {
		place = fmt.Sprintf("port `%d` of this box", address.Port())
	}
	return fmt.Sprintf("%s (%s)", place, cmp.Or(how, "TLS"))
}

func (s pageSource) Devices(yield func(web.Verdict) bool) { s.roster.Verdicts(yield) }

func (s pageSource) History(gateway, device string) []web.Verdict {
	if gateway != s.roster.gateway {
		return nil
	}
	return s.roster.verdictsOn(device)
}

func counters(broker *edge.Broker, store *buffer.Store, uplink *bridge.Bridge) []web.Counter {
	counter := func(name, help string, value func() int64) web.Counter {
		return web.Counter{Name: name, Help: help, Value: func() float64 { return float64(value()) }}
	}
	return []web.Counter{
		counter("connections", "Open connections to the local broker.", func() int64 { return int64(broker.Stats().Connections) }),
		counter("connections_max", "The limit on connections.", func() int64 { return int64(broker.Stats().MaxConnections) }),
		counter("sessions", "Sessions, connected or not.", func() int64 { return int64(broker.Stats().Sessions) }),
		counter("queued_messages", "Messages that wait for local subscribers.", func() int64 { return broker.Stats().Queued }),
		counter("messages_received_total", "Publishes from local clients.", func() int64 { return broker.Stats().PublishesReceived }),
		counter("messages_sent_total", "Publishes to local subscribers.", func() int64 { return broker.Stats().PublishesSent }),
		counter("messages_refused_total", "Publishes that the buffer could not make safe.", func() int64 { return store.Stats().Refused }),
		counter("messages_forwarded_total", "Messages that the upstream acknowledged.", func() int64 { return uplink.Stats().Forwarded }),
		counter("uplink_bytes_total", "Bytes of IP packets on the uplink, in both directions.", func() int64 { return uplink.Stats().Bytes }),
		counter("commands_total", "Messages that came down from the upstream.", func() int64 { return uplink.Stats().Commands }),
		counter("access_refusals_total", "Publishes and subscriptions that no rule allows.", func() int64 { return broker.Stats().AccessRefusals }),
		counter("handshake_failures_total", "TLS handshakes that failed.", func() int64 { return broker.Stats().HandshakeFailures }),
		counter("disk_commits_total", "Transactions synced to disk.", func() int64 { return store.Stats().Commits }),
	}
}
