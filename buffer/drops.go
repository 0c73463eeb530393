package buffer

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/field"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The buffer's own causes in a dropped event.
const (
	causeFull        = "buffer_full"
	causeReportsFull = "reports_full"
	causeDiskFailing = "disk_failing"
)

var causeWords = map[string]string{
	causeFull:        "the buffer was full, so QoS 0 messages were dropped",
	causeReportsFull: "the room for verdicts and events was full, so some were dropped",
	causeDiskFailing: "the disk was failing and memory was full, so messages were dropped",
}

// Drops come in floods, so they are gathered into few events: fewer still
// while nobody is taking the events that wait already.
const (
	dropsGather       = time.Second
	dropsEveryOnline  = 10 * time.Second
	dropsEveryOffline = time.Hour
	// dropsUnsaved is how long a count waits for a commit to join.
	dropsUnsaved = time.Minute
)

// drops counts what was given up. Store.mu guards it.
type drops struct {
	total      int64
	unreported map[string]disk.Drops // by cause
	since      time.Time             // when the first of those came
	reported   time.Time
	changed    bool // unreported differs from what the disk has
}

// NoteDropped counts messages that were given up elsewhere, and that were
// received between from and to. They are reported in a dropped event.
func (s *Store) NoteDropped(cause string, count int64, from, to clock.Stamp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteDropped(cause, count, from, to)
}

func (s *Store) noteDropped(cause string, count int64, from, to clock.Stamp) {
	if count <= 0 {
		return
	}
	d := &s.drops
	if len(d.unreported) == 0 {
		d.unreported, d.since = map[string]disk.Drops{}, time.Now()
		s.poke()
	}
	d.total += count
	d.unreported[cause] = s.merge(d.unreported[cause], disk.Drops{Count: count, From: from, To: to})
	if !d.changed {
		d.changed = true
		s.tidyBy(time.Now().Add(dropsUnsaved))
	}
}

// saveDrops adds the unreported drops to the job that is being made, so that a
// crash cannot hide them. Those of a full buffer go in the ledger, which
// thinning amends within its own transaction. The caller holds mu.
func (s *Store) saveDrops() {
	d := &s.drops
	if !d.changed {
		return
	}
	d.changed = false
	s.schedule.ledgerStale = s.schedule.ledgerStale || d.total != s.ledger.Dropped
	var value []byte
	for _, cause := range slices.Sorted(maps.Keys(d.unreported)) {
		if cause != causeFull {
			value, _ = binary.Append(field.AppendBytes(value, cause), binary.BigEndian, d.unreported[cause]) // its size is fixed
		}
	}
	kind := editPut
	if value == nil {
		kind = editDelete
	}
	s.growEdits(s.edits.apply(kind, stateKey{table: dropsTable}, value))
}

func (s *Store) loadDrops() error {
	return s.Scan(dropsTable, func(_ string, value []byte) error {
		for r := (field.Reader{Rest: value}); len(r.Rest) > 0; {
			var d disk.Drops
			cause := string(r.Bytes())
			if _, err := binary.Decode(r.Take(uint64(binary.Size(d))), binary.BigEndian, &d); err != nil {
				return fmt.Errorf("read the unreported drops: %w", err)
			}
			s.noteDropped(cause, d.Count, d.From, d.To)
			s.drops.total -= d.Count // the ledger has counted them
		}
		return nil
	})
}

func (s *Store) merge(a, b disk.Drops) disk.Drops {
	if a.Count == 0 {
		return b
	}
	if b.Count > 0 && s.compare(b.From, a.From) < 0 {
		a.From = b.From
	}
	if b.Count > 0 && s.compare(b.To, a.To) > 0 {
		a.To = b.To
	}
	a.Count += b.Count
	return a
}

// compare orders two stamps, as far as that can be known.
func (s *Store) compare(a, b clock.Stamp) int {
	switch {
	case a.Boot == b.Boot:
		return cmp.Compare(a.At, b.At)
	case a.Boot == s.clock.Boot():
		return 1
	case b.Boot == s.clock.Boot():
		return -1
	}
	wallA, _ := s.clock.Wall(a)
	wallB, _ := s.clock.Wall(b)
	return wallA.Compare(wallB)
}

// dropsDue returns when the unreported drops should become events. The caller holds mu.
func (s *Store) dropsDue() time.Time {
	d := &s.drops
	if len(d.unreported) == 0 || s.reportsFull() { // they gather until the upstream is back
		return time.Time{}
	}
	every := dropsEveryOnline
	if s.lanes[Priority].waiting > 0 {
		every = dropsEveryOffline
	}
	return later(d.since.Add(dropsGather), d.reported.Add(every))
}

// reportDrops turns the unreported drops into events. The caller holds mu.
func (s *Store) reportDrops() {
	unreported := s.drops.unreported
	if len(unreported) == 0 {
		return
	}
	s.drops.unreported, s.drops.reported, s.drops.changed = nil, time.Now(), true
	for _, cause := range slices.Sorted(maps.Keys(unreported)) {
		d := unreported[cause]
		words, ok := causeWords[cause]
		if !ok {
			words = "messages were dropped (" + cause + ")"
		}
		r := report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.Dropped, Time: s.clock.Stamp(), From: d.From, To: d.To, Cause: cause, Count: d.Count,
			Message: fmt.Sprintf("%s: %d in all", words, d.Count),
		}}
		// These events are few, and must not be dropped in their turn.
		l := &s.lanes[Priority]
		id := l.nextID()
		s.unwritten += l.add(id, r.Event.Time, reportBody(r))
		s.announcements = append(s.announcements, announcement{r, id.String()})
	}
	s.noteAppend()
	s.commitSoon() // the ledger may still list them as unreported
	s.schedule.ledgerStale = true
	s.poke()
}
