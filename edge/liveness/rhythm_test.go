package liveness

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge"
)

func TestPeriodFromGaps(t *testing.T) {
	for name, c := range map[string]struct {
		gaps   []float64
		visits bool
		want   float64
	}{
		"one gap is too few":       {gaps: []float64{10}},
		"two that agree":           {gaps: []float64{9.9, 10}, want: 10},
		"timer out of step":        {gaps: []float64{2, 60}},
		"and then in step":         {gaps: []float64{2, 60, 60}, want: 60},
		"flush of a queue":         {gaps: slices.Concat([]float64{10, 10, 10}, slices.Repeat([]float64{0.01}, 200), []float64{8, 10}), want: 10},
		"always in bursts":         {gaps: slices.Repeat([]float64{0.05, 0.05, 29.9}, 4), want: 30},
		"delayed and bunched":      {gaps: []float64{10, 10, 24, 0, 6, 10, 13, 7, 10}, want: 10},
		"faster than a burst":      {gaps: slices.Repeat([]float64{0.1}, 50), want: 0.2},
		"most heartbeats are lost": {gaps: []float64{600, 600, 1200, 1800, 1200, 600, 1200, 2400, 1200, 1200}, visits: true, want: 600},
		"a tool run by hand":       {gaps: []float64{4, 31, 9, 70, 15, 2}, visits: true},
		"visitor slows down":       {gaps: slices.Concat([]float64{60, 60}, slices.Repeat([]float64{120}, 8)), visits: true, want: 120},
	} {
		w := newWorld(t, Config{})
		n := w.node("d", time.Hour)
		if c.visits {
			n.visits = edge.EndedByDisconnect
		}
		n.connect()
		for _, gap := range c.gaps {
			if w.now = w.now.Add(time.Duration(gap * float64(second))); c.visits {
				n.connect()
			} else {
				n.beat()
			}
		}
		if got := float64(n.present().PeriodMS) / 1000; got < c.want*0.99 || got > c.want*1.01 {
			t.Errorf("%s: the period is %v s, want %v", name, got, c.want)
		}
	}
}

func TestIrregularHeartbeatsRaiseNoAlarm(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	for range 2000 {
		n.period = 7*second + time.Duration(random.Int64N(int64(6*second)))
		w.run(n.nextBeat.Sub(w.now))
	}
	w.want("online", n)
}
