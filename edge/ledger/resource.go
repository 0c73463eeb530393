package ledger

// Resource is something that can run short. As an error, it says that it has.
type Resource uint8

// The resources. All but the first three are counted in bytes.
const (
	Connections Resource = iota
	Sessions
	RetainedTopics

	// Memory is the sum of the four before it.
	ConnectionMemory
	SessionMemory
	RetainedMemory
	QueueMemory
	Memory

	// These three are parts of ConnectionMemory that a client can be made to wait for.
	ReadAhead // taken from the socket of a client that is throttled
	Uploads   // large packets that are still arriving
	Output    // encoded for a client that has yet to take it

	Leaked // the part of SessionMemory in absent sessions that nobody seems to want

	SessionDisk
	RetainedDisk
	QueueDisk
	Unwritten // rows and deletions that wait in memory for the disk
	resources
)

func (r Resource) isMemory() bool { return r >= ConnectionMemory && r < Memory }

// IsCount is false if r is measured in bytes.
func (r Resource) IsCount() bool { return r <= RetainedTopics }

// Cause names r in events.
func (r Resource) Cause() string {
	switch r {
	case Connections:
		return "connections"
	case Sessions:
		return "sessions"
	case RetainedTopics, RetainedMemory, RetainedDisk:
		return "retained"
	case QueueMemory, QueueDisk:
		return "queue"
	case SessionDisk, Unwritten:
		return "disk"
	}
	return "memory"
}

func (r Resource) Error() string {
	switch r {
	case Connections:
		return "limits.max_connections is reached"
	case Sessions:
		return "limits.max_sessions is reached"
	case RetainedTopics:
		return "limits.max_retained is reached"
	case RetainedMemory:
		return "its retained messages fill its share of limits.max_retained_bytes or limits.memory"
	case SessionDisk, RetainedDisk, QueueDisk:
		return "its share of buffer.max_size is used up"
	case Unwritten:
		return "too many of its changes wait for the disk"
	}
	return "its share of limits.memory is used up"
}

// RowOverhead is what a stored row costs on disk beyond its own bytes.
const RowOverhead = 48

// Limits are the operator's choices, from which all bounds follow.
type Limits struct {
	Connections, Sessions, RetainedTopics, RetainedBytes int
	Memory                                               int64
	Disk                                                 int64 // for all stored state
}

// bound is the most that all may have of a resource, and that a group and a device may.
type bound struct{ all, group, device int64 }

func (c Limits) bounds() [resources]bound {
	// Slots are exact: one client may have them all, until another wants some.
	slots := func(n int) bound { return bound{int64(n), int64(n), int64(n)} }
	// Of what can only be taken back by deleting it, an eighth is left for others.
	lasting := func(n int64) bound { return bound{n, n - n/8, n - n/8} }
	m, device := c.Memory, c.Memory/4
	retained := lasting(int64(c.RetainedBytes))
	retained.device = min(retained.device, device-device/8) // it can still connect and subscribe
	return [resources]bound{
		Connections: slots(c.Connections), Sessions: slots(c.Sessions), RetainedTopics: slots(c.RetainedTopics),
		Memory:           {m, m - m/8, device},
		ConnectionMemory: {m, m, m}, SessionMemory: {m, m, m}, RetainedMemory: retained, QueueMemory: {m / 2, m, m},
		ReadAhead:   {m / 4, m / 4, device / 2},
		Uploads:     {m / 4, m / 6, device / 4},
		Output:      {m / 4, m / 6, device / 8},
		Leaked:      {m, m / 4, m},
		SessionDisk: lasting(c.Disk / 4), RetainedDisk: lasting(c.Disk / 2), QueueDisk: {c.Disk, c.Disk, c.Disk},
		Unwritten: {m / 8, m / 12, device / 8},
	}
}
