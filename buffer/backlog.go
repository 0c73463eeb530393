package buffer

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// undecoded is a record as it is stored. Most walks need little of it, and a report is slow to render.
type undecoded struct {
	id       ID
	lane     Lane
	position uint64
	received clock.Stamp
	body     []byte
}

// walk yields what waits in some lanes now, and disturbs nothing. It ends after an error.
func (s *Store) walk(lanes ...Lane) iter.Seq2[undecoded, error] {
	return func(yield func(undecoded, error) bool) {
		m := s.memory.lock()
		ends := [laneCount]uint64{m.lanes[Priority].Last, m.lanes[Normal].Last}
		m.mu.Unlock()
		for _, lane := range lanes {
			for r := (Reader{store: s, lane: lane}); r.position < ends[lane]; {
				b, err := r.fetch()
				if err != nil {
					yield(undecoded{}, err)
					return
				}
				if len(b.Data) == 0 {
					break
				}
				for e := range b.All {
					r.position = e.Position
					if e.Position <= ends[lane] && !yield(undecoded{ID{b.Stream, e.N}, lane, e.Position, b.Stamp(e), e.Body}, nil) {
						return
					}
				}
			}
		}
	}
}

// Backlog yields what waits now, the priority lane first, and disturbs nothing.
// It ends after an error.
func (s *Store) Backlog() iter.Seq2[Record, error] { return s.records(Priority, Normal) }

func (s *Store) records(lanes ...Lane) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for u, err := range s.walk(lanes...) {
			r := Record{ID: u.id, Lane: u.lane, Position: Position(u.position), Received: u.received}
			if err == nil {
				err = s.decodeBody(&r, u.body)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

// Summary describes what waits.
type Summary struct {
	Tally
	Devices []DeviceTally // most messages first; the gateway's reports have no name
}

// Tally counts some messages.
type Tally struct {
	Messages, PayloadBytes int64 // a report counts with its stored size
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
	for r, err := range s.walk(Priority, Normal) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		kind, device, _, payload := batch.Split(r.body)
		if kind != batch.KindReport {
			payload = message.Peek(payload).Payload
		}
		i, ok := index[string(device)]
		if !ok {
			i, index[string(device)] = len(index), len(index)
			summary.Devices = append(summary.Devices, DeviceTally{Device: string(device)})
		}
		s.tally(&summary.Tally, r.received, len(payload))
		s.tally(&summary.Devices[i].Tally, r.received, len(payload))
	}
	slices.SortFunc(summary.Devices, func(a, b DeviceTally) int {
		return cmp.Or(cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.Device, b.Device))
	})
	return summary, nil
}

func (s *Store) tally(t *Tally, received clock.Stamp, size int) {
	if t.Messages == 0 || s.clock.Compare(received, t.Oldest) < 0 {
		t.Oldest = received
	}
	if t.Messages == 0 || s.clock.Compare(received, t.Newest) >= 0 {
		t.Newest = received
	}
	t.Messages++
	t.PayloadBytes += int64(size)
}
