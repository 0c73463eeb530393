package buffer

import (
	"cmp"
	"context"
	"slices"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Summary describes what waits.
type Summary struct {
	Tally
	Devices []DeviceTally // most messages first; the gateway's reports have no name
}

// Tally counts some messages.
type Tally struct {
	Messages, PayloadBytes int64
	Oldest, Newest         clock.Stamp
}

// DeviceTally counts the messages of one device.
type DeviceTally struct {
	Device string
	Tally
}

// Summarize reads the whole backlog. Stats has the totals at no cost.
func (s *Store) Summarize(ctx context.Context) (Summary, error) {
	var summary Summary
	index := map[string]int{}
	for r, err := range s.Backlog() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		i, ok := index[r.Device]
		if !ok {
			i, index[r.Device] = len(index), len(index)
			summary.Devices = append(summary.Devices, DeviceTally{Device: r.Device})
		}
		s.tally(&summary.Tally, &r)
		s.tally(&summary.Devices[i].Tally, &r)
	}
	slices.SortFunc(summary.Devices, func(a, b DeviceTally) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Device, b.Device))
	})
	return summary, nil
}

func (s *Store) tally(t *Tally, r *Record) {
	if t.Messages == 0 || s.clock.Compare(r.Received, t.Oldest) < 0 {
		t.Oldest = r.Received
	}
	if t.Messages == 0 || s.clock.Compare(r.Received, t.Newest) >= 0 {
		t.Newest = r.Received
	}
	t.Messages++
	t.PayloadBytes += int64(len(r.Payload))
}
