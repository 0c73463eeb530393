package habit

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// stored is the fixed part of a habit's stored form. Its long gaps follow.
type stored struct {
	Recent                       [8]float32
	Period, Jitter, Misfit       float32
	Gaps, Lossy, Longer, Outages float32
	Count                        uint16
}

type storedGap struct {
	Age, Length float32
	Kind        Kind
	When        expectation
}

var errDamaged = errors.New("a stored habit is damaged")

// Append adds the stored form of h to data. Its times are counted back from base.
func (h *Habit) Append(data []byte, base clock.Instant) []byte {
	// Append cannot fail on types of a fixed size.
	data, _ = binary.Append(data, binary.LittleEndian, stored{
		h.recent, h.period, h.jitter, h.misfit, h.losses.gaps, h.losses.lossy, h.losses.longer, h.losses.outages, uint16(h.count),
	})
	for _, g := range h.gaps {
		data, _ = binary.Append(data, binary.LittleEndian, storedGap{toSeconds(base.Sub(g.start)), g.length, g.kind, g.when})
	}
	return data
}

// Decode undoes Append, for which base was the same moment.
func Decode(data []byte, base clock.Instant) (Habit, error) {
	var s stored
	n, err := binary.Decode(data, binary.LittleEndian, &s)
	if err != nil || !plausible(s.Recent[:]...) || !plausible(s.Period, s.Jitter, s.Misfit, s.Lossy, s.Longer, s.Outages) || !(s.Gaps >= s.Lossy) {
		return Habit{}, errDamaged
	}
	h := Habit{
		recent: s.Recent, period: s.Period, jitter: s.Jitter, misfit: s.Misfit, count: uint32(s.Count),
		losses: losses{s.Gaps, s.Lossy, s.Longer, s.Outages},
	}
	for data = data[n:]; len(data) > 0; data = data[n:] {
		var g storedGap
		n, err = binary.Decode(data, binary.LittleEndian, &g)
		if err != nil || !plausible(g.Length) || g.Kind >= kinds || g.When > anyTime || len(h.gaps) == mostGaps {
			return Habit{}, errDamaged
		}
		if abs(g.Age) < toSeconds(remembered) {
			h.gaps = append(h.gaps, longGap{start: base.Add(-time.Duration(float64(g.Age) * float64(time.Second))), length: g.Length, kind: g.Kind, when: g.When})
		}
	}
	return h, nil
}

// plausible is false for NaN too.
func plausible(values ...float32) bool {
	for _, v := range values {
		if !(v >= 0 && v <= 4*toSeconds(LongestGap)) {
			return false
		}
	}
	return true
}

// FromGaps returns the habit that some gaps show, newest first, and that had a
// period if that is not zero. Rosters of format 1 stored no more.
func FromGaps(gaps []time.Duration, period time.Duration, now clock.Instant, lossy bool) Habit {
	h := Habit{period: toSeconds(period)}
	for i := range gaps {
		if gap := gaps[len(gaps)-1-i]; gap > 0 {
			h.Add(gap, now, lossy)
		}
	}
	return h
}
