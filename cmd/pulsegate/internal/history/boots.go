package history

import (
	"database/sql"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// moment is a time as the history keeps it: the number of a boot, and below it
// the milliseconds since that boot began. Moments sort in the order in which
// they happened, and a correction of the clock changes only the boot's one row.
// Boot 0 began in 1970, so its moments are Unix times. A monitor has no other.
type moment int64

const (
	uptimeBits        = 42 // 139 years
	maxUptime         = 1<<uptimeBits - 1
	forever    moment = 1<<63 - 1
	// A box that reboots ten times a day stays within this for the whole retention.
	maxBoots = 4096
)

func momentIn(boot, ms int64) moment { return moment(boot<<uptimeBits | min(max(ms, 0), maxUptime)) }

func (m moment) boot() int64   { return int64(m) >> uptimeBits }
func (m moment) uptime() int64 { return int64(m) & maxUptime }

// dated is the moment of a wall time. That of the zero time is zero.
func dated(t report.Time) moment { return momentIn(0, t.UnixMilli()) }

type boot struct {
	n     int64
	id    clock.BootID
	start int64 // Unix milliseconds, as its clock last had it
	trust clock.Trust
	// The first and last uptimes that the history covers. A container gets a new
	// boot id at each start, while its uptime goes on.
	began, alive int64
}

// boots are those in which the history's owner ran, with the present one last.
type boots struct {
	clock     *clock.Clock // nil in a monitor
	wallClock func() time.Time
	synced    func() bool
	numbers   map[clock.BootID]int64 // never changed

	mu     sync.Mutex
	list   []boot
	placed calendar
	latest moment // that a monitor has reached
}

// loadBoots also returns the moment of the last commit.
func loadBoots(f *file, options Options) (b *boots, committed moment, err error) {
	b = &boots{clock: options.Clock, wallClock: options.Now, synced: options.Synced, numbers: map[clock.BootID]int64{}}
	var epochs []clock.Epoch
	err = f.each(func(row *sql.Rows) error {
		var stored boot
		var id int64
		err := row.Scan(&stored.n, &id, &stored.start, &stored.trust, &stored.began, &stored.alive)
		stored.id, committed = clock.BootID(id), momentIn(stored.n, stored.alive)
		b.list = append(b.list, stored)
		epochs = append(epochs, clock.Epoch{Boot: stored.id, Start: time.UnixMilli(stored.start), Trust: stored.trust})
		return err
	}, "SELECT n, id, start, trust, began, alive FROM boots ORDER BY n")
	if b.clock == nil {
		b.list = []boot{{}}
		return b, committed, err
	}
	b.clock.Restore(epochs)
	if len(b.list) == 0 || b.list[len(b.list)-1].id != b.clock.Boot() {
		b.list = append(b.list, boot{n: committed.boot() + 1, id: b.clock.Boot(), began: time.Duration(b.clock.Now()).Milliseconds()})
	}
	for _, known := range b.list {
		b.numbers[known.id] = known.n
	}
	return b, committed, err
}

// now never goes back in a monitor, unless a time service says so. It stands still
// instead, because a step back drops all that was recorded after it, and a server
// may well start with a date in the past.
func (b *boots) now() moment {
	if b.clock != nil {
		return b.stamped(b.clock.Stamp())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if wall := momentIn(0, b.wallClock().UnixMilli()); wall >= b.latest || b.synced() {
		b.latest = wall
	}
	return b.latest
}

func kernelSynced() bool {
	c, err := clock.System()
	return err == nil && c.Epoch().Trust == clock.Synced
}

// stamped is the moment of a stamp. That of the zero stamp is zero.
func (b *boots) stamped(s clock.Stamp) moment {
	if n, ok := b.numbers[s.Boot]; ok {
		return momentIn(n, time.Duration(s.At).Milliseconds())
	}
	return dated(report.WallTime(b.clock, s)) // from before the history began
}

func (b *boots) stamp(m moment) clock.Stamp {
	for id, n := range b.numbers {
		if n == m.boot() {
			return clock.Stamp{Boot: id, At: clock.Instant(time.Duration(m.uptime()) * time.Millisecond)}
		}
	}
	return clock.Stamp{}
}

// calendar returns the best dates for the boots, by what the clock knows now.
func (b *boots) calendar() calendar {
	if b.clock == nil {
		return calendar{}
	}
	epoch := b.clock.Epoch()
	b.mu.Lock()
	defer b.mu.Unlock()
	present := &b.list[len(b.list)-1]
	if b.placed.starts == nil || present.start != epoch.Start.UnixMilli() || present.trust != epoch.Trust {
		present.start, present.trust = epoch.Start.UnixMilli(), epoch.Trust
		b.placed = place(b.list)
	}
	return b.placed
}

// save stores the present boot, as alive until now.
func (b *boots) save(f *file, now moment) error {
	b.calendar()
	b.mu.Lock()
	present := b.list[len(b.list)-1]
	b.mu.Unlock()
	if now.boot() != present.n {
		now = 0
	}
	if err := f.exec("DELETE FROM boots WHERE n <= ?", present.n-maxBoots); err != nil {
		return err
	}
	return f.exec("REPLACE INTO boots VALUES (?, ?, ?, ?, ?, ?)",
		present.n, int64(present.id), present.start, present.trust, present.began, max(now.uptime(), present.began))
}

// calendar turns moments into Unix milliseconds, and back.
type calendar struct {
	first  int64   // the number of the oldest boot that is known
	starts []int64 // of each boot
	begins []int64 // of its part of the history, in order
}

// place dates the boots so that each ends before the next begins. A boot that
// never learned the date, or that contradicts a better clock, is put straight
// after the one before it. Between equals, the later is believed.
func place(list []boot) calendar {
	starts := make([]int64, len(list))
	var best clock.Trust
	for i, b := range list {
		starts[i] = b.start
		if i > 0 {
			earliest := starts[i-1] + list[i-1].alive - b.began
			if b.trust == clock.Unknown || b.trust < best && b.start < earliest {
				starts[i] = earliest
			}
		}
		best = max(best, b.trust)
	}
	firstDated := slices.IndexFunc(list, func(b boot) bool { return b.trust != clock.Unknown })
	for i := len(list) - 2; i >= 0; i-- {
		latest := starts[i+1] + list[i+1].began - list[i].alive
		if starts[i] > latest || i < firstDated {
			starts[i] = latest
		}
	}
	begins := make([]int64, len(list))
	for i, b := range list {
		begins[i] = starts[i] + b.began
	}
	return calendar{list[0].n, starts, begins}
}

func (c calendar) wall(m moment) int64 {
	i := m.boot() - c.first
	switch {
	case m.boot() == 0:
		return m.uptime()
	case i < 0 || i >= int64(len(c.starts)):
		return 0 // its boot is too old to be kept
	}
	return c.starts[i] + m.uptime()
}

func (c calendar) time(m moment) report.Time {
	if m == 0 {
		return report.Time{}
	}
	return report.UnixMilli(c.wall(m))
}

func (c calendar) moment(wall int64) moment {
	after, _ := slices.BinarySearch(c.begins, wall+1)
	if after == 0 && (len(c.starts) == 0 || wall < c.starts[0]) {
		return momentIn(0, wall)
	}
	after = max(after, 1)
	return momentIn(c.first+int64(after-1), wall-c.starts[after-1])
}
