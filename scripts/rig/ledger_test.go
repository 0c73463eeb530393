package rig

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestLedgerSeesEachKindOfFault(t *testing.T) {
	for name, c := range map[string]struct {
		seed     uint64
		arrivals []int
		want     Totals
	}{
		"whole":     {1, []int{0, 1, 2}, Totals{Arrived: 3}},
		"resent":    {1, []int{0, 1, 0, 1, 2}, Totals{Arrived: 3, Repeated: 2}},
		"lost":      {1, []int{0, 3}, Totals{Arrived: 2, Missing: 2}},
		"reordered": {1, []int{0, 2, 1}, Totals{Arrived: 3, Reordered: 1}},
		"altered":   {2, []int{0}, Totals{Altered: 1}},
	} {
		ledger, beats := newLedger(1, 1), mqtt.NewHeartbeats(c.seed, 0)
		for _, beats.Seq = range c.arrivals {
			ledger.Note(beats.Next(1))
		}
		got := ledger.Totals()
		if got.FirstFault, got.Latest = "", (time.Time{}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
