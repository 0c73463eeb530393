package edge

import (
	"fmt"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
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

// meter holds the loop's counters, and a snapshot that others may read without waiting for a round to end.
type meter struct {
	counters
	ledger   *ledger.Ledger
	sessions *session.Table
	store    *buffer.Store

	mu       sync.Mutex
	snapshot counters
}

func (m *meter) takeSnapshot() {
	used, held := m.ledger.Used, m.sessions.Counts()
	m.Connections, m.Sessions, m.Retained = int(used(ledger.Connections)), int(used(ledger.Sessions)), int(used(ledger.RetainedTopics))
	m.Subscriptions, m.Queued, m.QueuedBytes = held.Subscriptions, held.Queued, held.QueuedBytes
	m.Memory, m.retainedBytes = used(ledger.Memory), used(ledger.RetainedDisk)
	m.mostConnections = max(m.mostConnections, m.Connections)
	m.mu.Lock()
	m.snapshot = m.counters
	m.mu.Unlock()
}

func (m *meter) lastSnapshot() counters {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.snapshot
}

func (m *meter) noteDropped(cause, device string, received clock.Stamp) {
	m.Dropped++
	m.store.NoteDropped(device, cause, 1, received, received)
}

// Stats returns the counts as of the last round.
func (b *Broker) Stats() Stats { return b.stats.lastSnapshot().Stats }

// Warnings returns what needs an operator.
func (b *Broker) Warnings() []report.Warning {
	shown, now := b.stats.lastSnapshot(), b.timers.Clock.Now()
	recent := func(at clock.Instant) bool { return at != 0 && now.Sub(at) < warningTime }
	var warnings []report.Warning
	if int64(shown.Connections)*100 >= int64(shown.MaxConnections)*int64(shown.warnPercent) {
		warnings = append(warnings, report.Warning{Code: "connections_high", Message: fmt.Sprintf(
			"%d of %d connections are in use; raise limits.max_connections before devices are refused",
			shown.Connections, shown.MaxConnections)})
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
