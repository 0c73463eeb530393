// Package ledger counts what clients make the broker hold, and says when there
// is no room for more.
package ledger

// Resource is something that can run short. As an error, it says that it has.
type Resource uint8

// The resources. Memory and disk are counted in bytes.
const (
	Connections Resource = iota
	Sessions
	SessionDisk
	SubscriptionMemory
	RetainedTopics
	RetainedMemory
	RetainedDisk
	QueueMemory
	QueueDisk
	ReadAhead // taken from the sockets of clients that are held back
	resources
)

func (r Resource) Error() string {
	return [resources]string{
		Connections:        "limits.max_connections is reached",
		Sessions:           "limits.max_sessions is reached",
		SessionDisk:        "the sessions' share of buffer.max_size is used up",
		SubscriptionMemory: "the memory for subscriptions is used up",
		RetainedTopics:     "limits.max_retained is reached",
		RetainedMemory:     "limits.max_retained_bytes is reached",
		RetainedDisk:       "the retained messages' share of buffer.max_size is used up",
	}[r]
}

// RowOverhead is what a stored row costs beyond its own bytes.
const RowOverhead = 48

// Limits are the operator's choices, from which all bounds follow.
type Limits struct {
	Connections, Sessions, RetainedTopics, RetainedBytes int
	QueueBytes                                           int   // of one session
	Disk                                                 int64 // for all stored state
}

// Ledger is for one goroutine. Nothing fits until SetLimits.
type Ledger struct{ used, limit [resources]int64 }

// SetLimits takes nothing away: what is past a new limit stays until it is freed.
func (l *Ledger) SetLimits(c Limits) {
	l.limit = [resources]int64{
		Connections: int64(c.Connections), Sessions: int64(c.Sessions),
		RetainedTopics: int64(c.RetainedTopics), RetainedMemory: int64(c.RetainedBytes),
		SessionDisk: c.Disk / 4, RetainedDisk: c.Disk / 2, QueueDisk: c.Disk,
		SubscriptionMemory: 128 << 20, QueueMemory: max(64<<20, 2*int64(c.QueueBytes)), ReadAhead: 32 << 20,
	}
}

// Add charges n, or frees it if it is negative.
func (l *Ledger) Add(r Resource, n int64) { l.used[r] += n }

// Used returns what is charged.
func (l *Ledger) Used(r Resource) int64 { return l.used[r] }

// Limit returns the most that may be charged. On disk, queues have what the rest leave.
func (l *Ledger) Limit(r Resource) int64 {
	if r == QueueDisk {
		return max(l.limit[r]-l.used[SessionDisk]-l.used[RetainedDisk], l.limit[r]/4)
	}
	return l.limit[r]
}

// Check returns r as an error, unless there is room for n more.
func (l *Ledger) Check(r Resource, n int64) error {
	if l.used[r]+n > l.Limit(r) {
		return r
	}
	return nil
}
