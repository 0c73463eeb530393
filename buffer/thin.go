package buffer

import (
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

const (
	// rowsPerThinning bounds the time that thinning adds to one commit.
	rowsPerThinning = 256
	// mostRetainedTopics bounds memory. Retained messages on further topics are never thinned.
	mostRetainedTopics = 100_000
)

// thinner is what thinning knows of one lane. It belongs to the writer.
type thinner struct {
	// passed is the position up to which all that could go has gone.
	passed uint64
	// latest maps a topic's hash to the last retained record that was seen on it.
	// It is learned from rows as they are written or thinned, never by a scan.
	latest map[uint64]uint64
	// superseded is about the bytes that a new pass from the start could free.
	superseded int64
}

var topicSeed = maphash.MakeSeed()

// learn notes a retained record, and reports whether a later one has replaced it.
func (t *thinner) learn(topic []byte, e batch.Entry) (replaced bool) {
	key := maphash.Bytes(topicSeed, topic)
	latest, known := t.latest[key]
	if e.Position > latest && (known || len(t.latest) < mostRetainedTopics) {
		if t.latest == nil {
			t.latest = map[uint64]uint64{}
		}
		t.latest[key] = e.Position
		if known && latest <= t.passed {
			t.superseded += int64(len(e.Body))
		}
	}
	return latest > e.Position
}

// thinning is what one job did about a full log.
type thinning struct {
	positions [laneCount][]uint64
	passed    [laneCount]uint64
	drops     disk.Drops
	ran       bool
	exhausted bool // nothing that is left may go
	hope      bool // the job wrote QoS 0
}

// thin drops the oldest QoS 0 records if the log is nearly full. The others
// keep their order and their ids.
func (s *Store) thin(j *job) error {
	totals, t := &j.ledger.Lanes, &j.thinned
	used := func() int64 { return totals[Priority].Bytes + totals[Normal].Bytes + j.wanted }
	if used() <= j.quota.thinAbove() || j.again { // trimming comes first
		return nil
	}
	t.ran = true
	defer s.countThinned(j)
	for i := range s.thinners {
		t.passed[i] = s.thinners[i].passed
	}
	rows, rewritten := 0, int64(0)
	for _, lane := range []Lane{Normal, Priority} {
		for thinner := &s.thinners[lane]; used() > j.quota.thinTo(); {
			if rows++; rows > rowsPerThinning || rewritten > j.quota.memory()/2 {
				j.again = true
				return nil
			}
			upTo := j.lanes[lane].thinUpTo
			row, ok, err := s.db.Thinnable(uint8(lane), max(thinner.passed, totals[lane].Acked), upTo)
			if err != nil {
				return err
			}
			if !ok && thinner.superseded >= j.quota.retained()/4 {
				thinner.passed, thinner.superseded = 0, 0
				continue
			}
			if !ok {
				thinner.passed = max(thinner.passed, upTo)
				break
			}
			thinner.passed = row.Last
			n, err := s.thinRow(j, lane, row)
			if rewritten += n; err != nil {
				return err
			}
		}
	}
	t.exhausted = used() > j.quota.thinTo()
	return nil
}

// thinRow returns about how many bytes it wrote.
func (s *Store) thinRow(j *job, lane Lane, row disk.Row) (int64, error) {
	b, err := unpack(row)
	if err != nil {
		return 0, err
	}
	b = b.After(j.ledger.Lanes[lane].Acked)
	thinner, t := &s.thinners[lane], &j.thinned
	for e := range b.All {
		if _, topic := peek(e.Body); topic != nil {
			thinner.learn(topic, e)
		}
	}
	kept, last, before := b, b.Base, len(t.positions[lane])
	kept.Data = nil
	for e := range b.All {
		if qos0, topic := peek(e.Body); !qos0 || topic != nil && !thinner.learn(topic, e) {
			kept.Data, last = batch.Append(kept.Data, last, e), e.Mark
			continue
		}
		t.positions[lane] = append(t.positions[lane], e.Position)
		t.drops = s.merge(t.drops, disk.Drops{Count: 1, From: stampOf(&b, e), To: stampOf(&b, e)})
	}
	if len(t.positions[lane]) == before {
		return 0, nil
	}
	if _, err := s.remove(j, lane, row.Last-1, row.Last, math.MaxInt64); err != nil || kept.Data == nil {
		return 0, err
	}
	return int64(len(row.Batch) * len(kept.Data) / len(b.Data)), s.insert(j, lane, kept, batch.Tight)
}

// countThinned puts the drops into the same transaction, so that a crash cannot hide them.
func (s *Store) countThinned(j *job) {
	for lane, positions := range j.thinned.positions {
		j.ledger.Lanes[lane].Waiting -= int64(len(positions))
	}
	j.ledger.Dropped += j.thinned.drops.Count
	j.ledger.Thinned = s.merge(j.ledger.Thinned, j.thinned.drops)
}

// settleThinning needs mu.
func (s *Store) settleThinning(j *job) {
	t := &j.thinned
	s.thinnedOut = t.exhausted || s.thinnedOut && !t.ran && !t.hope
	for i := range s.lanes {
		if s.lanes[i].waiting == 0 {
			s.thinners[i] = thinner{}
		}
	}
	if t.drops.Count == 0 {
		return
	}
	var count int64
	for i, positions := range t.positions {
		slices.Sort(positions)
		count += s.lanes[i].forget(positions)
	}
	s.generation++
	s.turnedAway = time.Now()
	s.noteDropped(causeFull, count, t.drops.From, t.drops.To)
}

// undoThinning makes the next pass look again at the rows of a job that failed.
func (s *Store) undoThinning(j *job) {
	if j.thinned.ran {
		for i := range s.thinners {
			s.thinners[i].passed = min(s.thinners[i].passed, j.thinned.passed[i])
		}
	}
}
