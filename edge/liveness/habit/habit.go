// Package habit learns how long a device is usually quiet. It keeps a few dozen
// bytes for a regular device, and a little more for one that has had long gaps.
package habit

import (
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// ShortestGap is the least time between two heartbeats that are not one burst.
	ShortestGap = 180 * time.Millisecond
	// LongestGap is the most that is taken for a period.
	LongestGap = 10 * day

	day = 24 * time.Hour

	// A script's quick loop is over before its gaps add up to this.
	shortestSample = 1.4 // seconds
	// A gap fits the period if it is within this share of it.
	tolerance = 0.35
	// A device is irregular while more than this share of its gaps do not fit.
	irregularShare = 0.3
	// The averages follow about this many gaps.
	window = 32
)

// seconds is a duration in half the space, for averages.
type seconds = float32

func toSeconds(d time.Duration) seconds { return seconds(d.Seconds()) }

func toDuration(s seconds) time.Duration {
	return time.Duration(float64(s)*1000+0.5) * time.Millisecond
}

// Habit is one device's. The zero Habit knows nothing.
type Habit struct {
	recent [8]seconds // newest first; zero where there is none yet
	period seconds    // zero until it can be trusted; the mean, if the device is irregular
	jitter seconds    // the mean distance from the period, of gaps that fit
	misfit float32    // the share of gaps that do not fit
	fixed  seconds
	count  uint32
	losses losses
	gaps   []longGap
}

// Fix sets the period that the operator gave, or with zero none. What is learned
// can lengthen the waits that follow from it, and never shortens them.
func (h *Habit) Fix(period time.Duration) { h.fixed = toSeconds(period) }

// Fixed reports whether the operator gave the period.
func (h *Habit) Fixed() bool { return h.fixed != 0 }

// Reset forgets all that was learned.
func (h *Habit) Reset() { *h = Habit{fixed: h.fixed} }

// Period returns the usual time between heartbeats, or zero if it is not known.
func (h *Habit) Period() time.Duration { return toDuration(h.every()) }

func (h *Habit) every() seconds {
	if h.fixed != 0 {
		return h.fixed
	}
	return h.period
}

// Known reports whether there is a period.
func (h *Habit) Known() bool { return h.every() != 0 }

// Irregular reports whether the heartbeats keep to no period.
func (h *Habit) Irregular() bool { return h.fixed == 0 && h.misfit > irregularShare }

// Widest returns the widest of the last few gaps.
func (h *Habit) Widest() time.Duration { return toDuration(slices.Max(h.recent[:])) }

// InBurst reports whether a heartbeat belongs to the one that came a gap before.
// The caller measures from the last that counted, so a device that speeds up is
// still followed, by a factor of four at a time.
func (h *Habit) InBurst(gap time.Duration) bool {
	return gap < ShortestGap || toSeconds(gap) < h.every()/4
}

// Add learns from the gap between two heartbeats. A connection delays heartbeats
// but does not lose them, so lossy is for those that did not share one.
func (h *Habit) Add(gap time.Duration, start clock.Instant, lossy bool) {
	if gap > LongestGap {
		return
	}
	g, every := toSeconds(gap), h.every()
	outage := false
	if every != 0 && g > every && (h.Irregular() || g > every*1.1 && g > h.due()) {
		// A device that is connected throughout a gap has shown that it was running.
		// Otherwise only a gap near the usual ones is known not to be a failure.
		fewLosses := g <= every*3.2
		outage = lossy && !fewLosses && gap > h.Limit(start)*8/5
		h.remember(Pause, gap, start, !lossy || fewLosses || h.Irregular() && !outage)
	}
	copy(h.recent[1:], h.recent[:])
	h.recent[0] = g
	h.count = min(h.count+1, math.MaxUint16)
	if every == 0 {
		h.findPeriod(lossy)
		return
	}

	beats := float32(1)
	if lossy {
		beats = max(1, float32(math.Round(float64(g/every))))
	}
	off := abs(g - beats*every)
	fits, weight := off <= tolerance*every, 1/float32(min(h.count, window))
	if lossy {
		h.losses.add(g, int(beats)-1, outage)
	}
	if fits {
		h.misfit -= weight * h.misfit
	} else {
		h.misfit += weight * (1 - h.misfit)
	}
	if fits && beats == 1 {
		h.jitter += weight * (off - h.jitter)
	}
	if h.fixed != 0 {
		return
	}
	if fits && beats == 1 || h.Irregular() && !outage {
		h.period += weight * (g - h.period)
	}
	if off > every/10 || beats > 1 || h.Irregular() {
		h.followChange(lossy)
	}
}

// findPeriod looks for a first period. Two gaps that agree are one. Several that
// do not are an irregular device's, unless that may be somebody running a tool.
func (h *Habit) findPeriod(lossy bool) {
	n := int(min(h.count, uint32(len(h.recent))))
	all := h.recent
	gaps := all[:n]
	switch {
	case sum(gaps) < shortestSample:
	case n >= 2 && agree(gaps[:2]):
		h.adopt(gaps[:2])
	case n >= 6 || n >= 4 && !lossy:
		slices.Sort(gaps)
		h.period = gaps[n/2]
		if lossy {
			h.period = gaps[n/3]
		}
		for _, g := range gaps {
			off := abs(g - h.period)
			h.jitter += min(off, tolerance*h.period) / float32(n)
			if off > tolerance*h.period {
				h.misfit += 1 / float32(n)
			}
		}
	}
}

// followChange adopts a new period once the latest gaps agree on it. Where
// heartbeats can be lost, a longer one needs more proof.
func (h *Habit) followChange(lossy bool) {
	run := 4
	if lossy && h.recent[0] > h.period {
		run = len(h.recent)
	}
	gaps := h.recent[:run]
	if agree(gaps) && (h.Irregular() || abs(gaps[0]-h.period) > 3*h.jitter) {
		h.adopt(gaps)
	}
}

func (h *Habit) adopt(gaps []seconds) {
	h.period = sum(gaps) / float32(len(gaps))
	h.jitter, h.misfit, h.losses = (slices.Max(gaps)-slices.Min(gaps))/2, 0, losses{}
}

func agree(gaps []seconds) bool {
	const scheduling = 0.1 // seconds
	low, high := slices.Min(gaps), slices.Max(gaps)
	return low > 0 && high-low <= high/20+min(scheduling, high/5)
}

func sum(gaps []seconds) (total seconds) {
	for _, g := range gaps {
		total += g
	}
	return total
}

func abs(x float32) float32 { return max(x, -x) }

// Due returns how long after one heartbeat the next should have come, or zero
// if there is no period.
func (h *Habit) Due() time.Duration { return toDuration(h.due()) }

func (h *Habit) due() seconds {
	switch {
	case h.fixed != 0:
		return h.fixed
	case h.Irregular():
		return max(h.period, h.longestUsual(), h.widestOfFew())
	}
	// Even jitter reaches twice its mean, and both averages wander.
	return h.period + 2.5*h.jitter
}

// widestOfFew covers the gaps that came before the device was known to be irregular.
func (h *Habit) widestOfFew() seconds {
	if h.count > window {
		return 0
	}
	return slices.Max(h.recent[:])
}

// Limit returns how long a silence that began at start may last before it is an
// alarm, or zero if there is no period.
func (h *Habit) Limit(start clock.Instant) time.Duration {
	every := h.every()
	if every == 0 {
		return 0
	}
	// The fewer gaps have been seen, the further the next may lie beyond them.
	doubt := 12 / float32(max(h.count, 2))
	limit := every * 1.5
	if h.Irregular() {
		longest := h.due()
		limit = max(limit, longest+max(longest-every, every/2)*(0.6+doubt))
	} else {
		beats := float32(1 + h.losses.tolerated(every))
		limit = max(limit, beats*every+h.spread(beats)*(1+doubt/2))
	}
	return toDuration(max(limit, h.stretch(h.longest(Pause, start))))
}

// spread returns how far a gap of so many periods may be from its usual length.
func (h *Habit) spread(beats float32) seconds {
	return 3*h.jitter*float32(math.Sqrt(float64(beats))) + h.every()/100
}

// stretch adds to a remembered gap the room that its next occurrence may need.
// One that lost heartbeats made is as exact as the period.
func (h *Habit) stretch(gap seconds) seconds {
	switch every := h.every(); {
	case h.losses.any() && gap > 0 && gap < mostLosses*every:
		return gap + h.spread(gap/every)
	case gap > every*1.5:
		return gap*1.25 + every // next time it may begin just before a heartbeat
	}
	return gap * 1.25
}

// Loses reports whether heartbeats of the device are known to get lost.
func (h *Habit) Loses() bool { return h.losses.any() }
