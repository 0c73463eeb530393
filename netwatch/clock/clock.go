// Package clock keeps the gateway's time. Everything is measured on the boot
// clock, which never steps, and becomes wall time only when it is shown or
// sent. A box that boots in 1970 and learns the date a day later therefore
// still tells the truth about that day.
package clock

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Instant is a reading of the boot clock. It keeps counting through suspend.
type Instant time.Duration

// Add returns the instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// BootID names one boot of the box. It is never zero.
type BootID uint64

// Stamp is an instant that keeps its meaning on disk. The zero Stamp is "never".
type Stamp struct {
	Boot BootID  `json:"boot"`
	At   Instant `json:"at"`
}

// IsZero reports whether s is "never".
func (s Stamp) IsZero() bool { return s.Boot == 0 }

// Epoch is what is known about one boot's place in wall time.
type Epoch struct {
	Boot  BootID
	Start time.Time // wall time at instant zero
	Trust Trust
}

// Trust says why an epoch's wall time is believed. The values are stored.
type Trust uint8

const (
	Unknown   Trust = iota // the clock was never set
	Plausible              // a likely date, from a battery clock or set by hand
	Synced                 // a time service vouched for it
)

// Reading is one look at the wall clock.
type Reading struct {
	At      Instant
	Wall    time.Time
	Synced  bool // a time service is disciplining it
	Battery bool // it was set from a battery-backed clock at boot
}

// Source is where time comes from: the kernel, or a test.
type Source interface {
	Boot() BootID
	Now() Instant
	Read() Reading
}

// The two clocks are slewed together, so their distance changes only by a step
// or by the time that passes between reading one and the other.
const smallestStep = 250 * time.Millisecond

// No release is older than this, so an earlier date is an unset clock.
var earliestDate = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Clock turns stamps into wall time. It is safe for concurrent use.
type Clock struct {
	source  Source
	boot    BootID
	changed chan struct{} // never closed

	mu      sync.RWMutex
	epochs  map[BootID]Epoch
	seen    time.Time // the start of this boot according to the last reading
	stepped bool
	served  bool // an earlier boot had a time service
}

// New returns a clock that knows only the present boot.
func New(source Source) *Clock {
	c := &Clock{source: source, boot: source.Boot(), epochs: map[BootID]Epoch{}, changed: make(chan struct{}, 1)}
	c.Refresh()
	return c
}

// Boot returns the present boot.
func (c *Clock) Boot() BootID { return c.boot }

// Now reads the boot clock.
func (c *Clock) Now() Instant { return c.source.Now() }

// Stamp returns the present moment.
func (c *Clock) Stamp() Stamp { return c.StampAt(c.Now()) }

// StampAt places an instant in the present boot.
func (c *Clock) StampAt(at Instant) Stamp { return Stamp{Boot: c.boot, At: at} }

// Wall returns the best wall time for s, and whether it can be believed.
func (c *Clock) Wall(s Stamp) (wall time.Time, certain bool) {
	c.mu.RLock()
	epoch, ok := c.epochs[s.Boot]
	c.mu.RUnlock()
	if !ok {
		epoch.Start = time.Unix(0, 0)
	}
	return epoch.Start.Add(time.Duration(s.At)), epoch.Trust != Unknown
}

// Compare orders two stamps, as far as that can be known.
func (c *Clock) Compare(a, b Stamp) int {
	switch {
	case a.Boot == b.Boot:
		return cmp.Compare(a.At, b.At)
	case a.Boot == c.boot:
		return 1
	case b.Boot == c.boot:
		return -1
	}
	wallA, _ := c.Wall(a)
	wallB, _ := c.Wall(b)
	return wallA.Compare(wallB)
}

// Known reports whether the present wall time can be believed.
func (c *Clock) Known() bool {
	_, certain := c.Wall(Stamp{Boot: c.boot})
	return certain
}

// Age returns how long ago s was. Across a reboot with an unknown clock it
// returns the least that it can be, so that nothing expires early.
func (c *Clock) Age(s Stamp) time.Duration {
	now := c.Stamp()
	if s.Boot == c.boot {
		return now.At.Sub(s.At)
	}
	uptime := time.Duration(now.At)
	then, thenCertain := c.Wall(s)
	wall, nowCertain := c.Wall(now)
	if !thenCertain || !nowCertain {
		return uptime
	}
	return max(uptime, wall.Sub(then))
}

// Refresh reads the wall clock again, and returns by how much it has stepped
// since the last reading.
func (c *Clock) Refresh() (step time.Duration) {
	reading := c.source.Read()
	start := reading.Wall.Round(0).Add(-time.Duration(reading.At))

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen.IsZero() {
		c.seen = start
	} else if moved := start.Sub(c.seen); moved.Abs() >= smallestStep {
		c.seen, c.stepped, step = start, true, moved
	}
	current := c.epochs[c.boot]
	trust := c.trust(reading)
	if trust == Unknown && current.Trust != Unknown {
		return step // a clock that falls back to 1970 does not unlearn the date
	}
	next := Epoch{Boot: c.boot, Start: c.seen, Trust: max(trust, current.Trust)}
	c.epochs[c.boot] = next
	if next.Trust != current.Trust || !next.Start.Equal(current.Start) {
		wake.Signal(c.changed)
	}
	return step
}

// Changed wakes its one receiver, who stores the epochs, when Epoch has changed.
func (c *Clock) Changed() <-chan struct{} { return c.changed }

// Epoch returns what is known about the present boot.
func (c *Clock) Epoch() Epoch {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.epochs[c.boot]
}

// A box with no battery clock often boots with the date of its last shutdown,
// which looks right and is not. Where a time service has run before, only that
// service or a step makes such a date believable.
func (c *Clock) trust(r Reading) Trust {
	switch {
	case r.Wall.Before(earliestDate):
		return Unknown
	case r.Synced:
		return Synced
	case r.Battery || c.stepped || !c.served:
		return Plausible
	}
	return Unknown
}

// Epochs returns every boot that the clock knows, for storing.
func (c *Clock) Epochs() []Epoch {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.epochs))
}

// Restore teaches the clock the epochs that an earlier run stored.
func (c *Clock) Restore(epochs []Epoch) {
	c.mu.Lock()
	if len(c.epochs) == 1 {
		delete(c.epochs, c.boot) // it was judged without the box's history
	}
	for _, epoch := range epochs {
		if known, ok := c.epochs[epoch.Boot]; !ok || epoch.Trust > known.Trust {
			c.epochs[epoch.Boot] = epoch
		}
		c.served = c.served || epoch.Trust == Synced
	}
	c.mu.Unlock()
	c.Refresh()
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
