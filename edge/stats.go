package edge

import (
	"fmt"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A warning about a refusal stays this long after the last one.
const warningTime = 10 * time.Minute

// Stats counts what the broker holds now, and what it has done since it started.
type Stats struct {
	Connections, MaxConnections, Sessions, Subscriptions, Retained int
	Queued, QueuedBytes                                            int64

	PublishesReceived, PublishesSent int64
	PacketsReceived, PacketsSent     int64
	BytesReceived, BytesSent         int64
	Dropped                          int64 // overflowed a queue, or expired in one
	AccessRefusals                   int64
	ConnectRefusals                  int64
	HandshakeFailures                int64
}

// board is what other goroutines may read without waiting for a round to end.
type board struct {
	mu                           sync.Mutex
	stats                        Stats
	warnPercent                  int
	noDescriptors, noRetainSpace clock.Instant
}

func (b *Broker) show() {
	limits := &b.settings.Limits
	b.stats.MaxConnections, b.stats.Sessions, b.stats.Retained = limits.MaxConnections, len(b.sessions), b.retained.count
	b.sys.mostConnections = max(b.sys.mostConnections, b.stats.Connections)
	shown := &b.shown
	shown.mu.Lock()
	shown.stats, shown.warnPercent = b.stats, limits.WarnConnectionsPercent
	shown.noDescriptors, shown.noRetainSpace = b.lobby.exhausted, b.retained.refused
	shown.mu.Unlock()
}

// Stats returns the counts as of the last round.
func (b *Broker) Stats() Stats {
	b.shown.mu.Lock()
	defer b.shown.mu.Unlock()
	return b.shown.stats
}

// Warnings returns what needs an operator.
func (b *Broker) Warnings() []report.Warning {
	shown, now := &b.shown, b.clock.Now()
	shown.mu.Lock()
	defer shown.mu.Unlock()
	recent := func(at clock.Instant) bool { return at != 0 && now.Sub(at) < warningTime }
	var warnings []report.Warning
	if stats := shown.stats; int64(stats.Connections)*100 >= int64(stats.MaxConnections)*int64(shown.warnPercent) {
		warnings = append(warnings, report.Warning{Code: "connections_high", Message: fmt.Sprintf(
			"%d of %d connections are in use; raise limits.max_connections before devices are refused",
			stats.Connections, stats.MaxConnections)})
	}
	if recent(shown.noDescriptors) {
		warnings = append(warnings, report.Warning{
			Code:    "descriptors_exhausted",
			Message: "connections were refused for lack of file descriptors; raise the limit (LimitNOFILE, or ulimit -n)",
		})
	}
	if recent(shown.noRetainSpace) {
		warnings = append(warnings, report.Warning{
			Code:    "retained_full",
			Message: "messages could not be retained; clear old ones, or raise limits.max_retained, limits.max_retained_bytes or buffer.max_size",
		})
	}
	return warnings
}
