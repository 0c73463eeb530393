// Package quota shares out the buffer's size limit. docs/buffer.md has the table.
package quota

// Quota holds each part's share, in bytes.
type Quota struct {
	Size, WAL, Tail, Ballast, State int64

	Memory            int64 // unwritten, and so one transaction
	Commit            int64 // of Memory, while the disk works: every acknowledgement waits behind so much
	Reports, Retained int64 // beyond the log's room
	Damaged           int64 // borrowed from the log, while that has it to spare
	Boots             int   // how many of the latest keep their dates, whatever refers to them
	Log               int64
	Room              int64 // Log, or as much of it as the filesystem allows
}

// New shares out size.
func New(size int64) Quota {
	q := Quota{
		Size: size, WAL: min(size/32, 1<<20), Memory: min(size/16, 4<<20), Ballast: min(size/64, 256<<10), Boots: int(min(size>>12, 4096)),
		Tail: min(size/32, 256<<10), Reports: size / 32, Retained: size / 64, State: size / 8, Damaged: size / 4,
	}
	// A key costs its index and its gap in a page too, so the tables get more than they are told.
	q.Log = size - q.WAL - q.Tail - 2*q.Memory - q.Ballast - q.Reports - q.Retained - q.State*3/2
	q.Room, q.Commit = q.Log, min(q.Memory, 1<<20)
	return q
}

// LeastRoom is what the backlog may take however full the filesystem is.
const LeastRoom = 1 << 20

// Fit stops the log from growing into the filesystem's last tenth. It never
// has to give up what it holds.
func (q *Quota) Fit(held, available, total int64) {
	q.Room = min(q.Log, max(LeastRoom, held+max(0, available-total/10-q.WAL)))
}

// DiskIsShort reports whether the filesystem, and not the size limit, bounds the log.
func (q *Quota) DiskIsShort() bool { return q.Room < q.Log }

// ThinAbove is where thinning starts: early, so that devices need not wait for it.
func (q *Quota) ThinAbove() int64 { return q.Room / 100 * 96 }

// ThinTo is where it stops.
func (q *Quota) ThinTo() int64 { return q.Room / 100 * 94 }
