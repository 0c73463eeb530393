package edge

import (
	"fmt"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A warning about a refusal stays this long after the last one.
const warningTime = 10 * time.Minute

// Stats counts what the broker holds now, and what it has done since it started.
type Stats struct {
	Connections, MaxConnections, Sessions, Subscriptions, Retained int
	Queued, QueuedBytes                                            int64

	// Memory is what clients are charged, of MaxMemory.
	Memory, MaxMemory int64

	PublishesReceived, PublishesSent int64
	PacketsReceived, PacketsSent     int64
	BytesReceived, BytesSent         int64
	Dropped                          int64 // overflowed a queue, or expired in one
	AccessRefusals                   int64
	ConnectRefusals                  int64
	HandshakeFailures                int64
}

// counters are the Stats and what warnings and $SYS are made from.
type counters struct {
	Stats
	mostConnections               int
	retainedBytes                 int64
	warnPercent                   int
	noDescriptors, noRetainedRoom clock.Instant // when that last happened
}

// snapshot is what other goroutines may read without waiting for a round to end.
type snapshot struct {
	mu sync.Mutex
	counters
}

func (b *Broker) takeSnapshot() {
	s, limits, held := &b.stats, &b.settings.Limits, b.sessions.Counts()
	used := func(r ledger.Resource) int { return int(b.ledger.Used(r)) }
	s.Connections, s.Sessions, s.Retained = used(ledger.Connections), used(ledger.Sessions), used(ledger.RetainedTopics)
	s.Subscriptions, s.Queued, s.QueuedBytes = held.Subscriptions, held.Queued, held.QueuedBytes
	s.Memory, s.MaxMemory = b.ledger.Used(ledger.Memory), limits.Memory
	s.MaxConnections, s.warnPercent = limits.MaxConnections, limits.WarnConnectionsPercent
	s.mostConnections, s.retainedBytes = max(s.mostConnections, s.Connections), b.ledger.Used(ledger.RetainedDisk)
	b.snapshot.mu.Lock()
	b.snapshot.counters = *s
	b.snapshot.mu.Unlock()
}

func (b *Broker) noteDropped(cause, device string, received clock.Stamp) {
	b.stats.Dropped++
	b.store.NoteDropped(device, cause, 1, received, received)
}

// Stats returns the counts as of the last round.
func (b *Broker) Stats() Stats {
	b.snapshot.mu.Lock()
	defer b.snapshot.mu.Unlock()
	return b.snapshot.Stats
}

// Warnings returns what needs an operator.
func (b *Broker) Warnings() []report.Warning {
	shown, now := &b.snapshot, b.timers.Clock.Now()
	shown.mu.Lock()
	defer shown.mu.Unlock()
	recent := func(at clock.Instant) bool { return at != 0 && now.Sub(at) < warningTime }
	var warnings []report.Warning
	if stats := shown.Stats; int64(stats.Connections)*100 >= int64(stats.MaxConnections)*int64(shown.warnPercent) {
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
	if recent(shown.noRetainedRoom) {
		warnings = append(warnings, report.Warning{
			Code:    "retained_full",
			Message: "messages could not be retained; clear old ones, or raise limits.max_retained, limits.max_retained_bytes or buffer.max_size",
		})
	}
	return append(warnings, b.limited.warnings(now)...)
}
