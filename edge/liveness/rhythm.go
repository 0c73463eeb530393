package liveness

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// Heartbeats closer than this are one burst, whatever the period.
	shortestGap = 180 * time.Millisecond
	// No wider gap is taken for a period.
	longestGap = 10 * 24 * time.Hour
	// A script's quick loop is over before its gaps add up to this.
	shortestSample = 1400 * time.Millisecond
	// The most periods that a lossy link is waited for.
	mostPeriods = 6
)

// millis is a duration in half the space.
type millis uint32

func toMillis(d time.Duration) millis {
	return millis(min(max(d, 0), longestGap) / time.Millisecond)
}

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

// rhythm learns a device's period from the last few gaps between its heartbeats.
type rhythm struct {
	gaps   [8]millis // newest first; zero where there is none yet
	period millis    // the usual gap; zero until it can be trusted
	long   millis    // the widest gap that was not a one-off
	fixed  millis    // the configured period, which overrides both
	losses uint32    // one bit for each recent gap that swallowed a heartbeat
}

// every returns the period, or zero if it is not known.
func (r *rhythm) every() time.Duration {
	if r.fixed != 0 {
		return r.fixed.duration()
	}
	return r.period.duration()
}

// burst returns the gap below which a heartbeat belongs to the one before.
// Gaps are measured from the last heartbeat that counted, so a device that
// speeds up is still followed, by a factor of four at a time.
func (r *rhythm) burst() time.Duration {
	const longestBurst = 3 * time.Second
	return max(shortestGap, r.period.duration()/4, min(r.long.duration()/4, longestBurst))
}

// add learns from one gap. A connection delays heartbeats but does not lose
// them, so only a gap between connections can hide a loss.
func (r *rhythm) add(gap time.Duration, betweenConnections bool) {
	every := r.every()
	r.losses <<= 1
	if betweenConnections && gap > every*3/2 && gap < every*(mostPeriods+1) {
		r.losses |= 1
	}
	copy(r.gaps[1:], r.gaps[:])
	r.gaps[0] = toMillis(gap)
	// Most gaps only confirm the period, and this is the broker's hot path.
	const steady = 50 // ms
	if r.period == 0 || max(r.gaps[0], r.long) > r.period+steady || r.gaps[0]+steady < r.period {
		r.estimate(betweenConnections)
	}
}

// estimate takes the period from the middle of the gaps or, where heartbeats
// can be lost, from their low side.
func (r *rhythm) estimate(lossy bool) {
	all := r.gaps
	slices.Sort(all[:])
	sorted := all[:]
	var sample time.Duration
	for len(sorted) > 0 && sorted[0] == 0 {
		sorted = sorted[1:]
	}
	for _, gap := range sorted {
		sample += gap.duration()
	}
	n := len(sorted)
	if n < 2 {
		return
	}
	pivot := sorted[(n-1)/2]
	if lossy && n > 3 {
		pivot = sorted[(n-1)/3]
	}
	if i := slices.IndexFunc(sorted, func(gap millis) bool { return alike(gap, r.period) }); lossy && i >= 0 {
		pivot = min(pivot, sorted[i]) // a run of losses is no new interval while one gap still fits the old
	}
	low, high := 0, n
	for !alike(sorted[low], pivot) {
		low++
	}
	for !alike(sorted[high-1], pivot) {
		high--
	}
	// Gaps that agree are a rhythm. Four that do not are an irregular one, unless
	// each had its own connection: that may be somebody running a tool.
	if agree := high-low >= max(2, (n+1)/2); r.period == 0 && (sample < shortestSample || !agree && (n < 4 || lossy)) {
		return
	}
	r.period, r.long = sorted[(low+high)/2], sorted[n-2]
	if !alike(r.long, sorted[n-1]) {
		r.long = min(r.long, toMillis(r.period.duration()*4)) // two outages are not a new interval
	}
}

// alike reports whether two gaps are within a fifth of one another.
func alike(a, b millis) bool { return max(a, b)-min(a, b) <= max(a, b)/5 }

// widest returns the widest gap seen lately.
func (r *rhythm) widest() time.Duration { return slices.Max(r.gaps[:]).duration() }

// due returns how long after one heartbeat the next should have come.
func (r *rhythm) due() time.Duration {
	if r.fixed != 0 {
		return r.fixed.duration()
	}
	return max(r.period, r.long).duration()
}

// limit returns the silence after which a device on a clean link is judged.
// Losses come in bursts, so each recent one buys another period.
func (r *rhythm) limit() time.Duration {
	every := r.every()
	byLosses := min(every*3/2+every*time.Duration(bits.OnesCount32(r.losses)), every*mostPeriods)
	return max(byLosses, r.due()*5/4)
}

// patientLimit is limit for a link that loses packets. It keeps a period in
// hand, because the delays on such a link can make the period seem longer.
func (r *rhythm) patientLimit() time.Duration { return max(r.limit(), r.every()*(mostPeriods-1)) }
