package writer

import (
	"hash/maphash"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
)

const (
	// rowsPerThinning bounds the time that thinning adds to one commit.
	rowsPerThinning = 256
	// rowsPerChoice is how often it asks again who is heaviest.
	rowsPerChoice = 16
	// maxRetainedTopics bounds memory. Retained messages on further topics count as their latest values.
	maxRetainedTopics = 100_000
)

// thinner is what thinning knows of one lane.
type thinner struct {
	// passed is the furthest that thinning has got.
	passed uint64
	// latest maps a topic's hash to the last retained record that was seen on it.
	// It is learned from rows as they are written or thinned, never by a scan.
	latest map[uint64]uint64
	// superseded is about the bytes that a new pass from the start could free.
	superseded int64
}

var topicSeed = maphash.MakeSeed()

// learn notes a record that is retained on topic, unless that is nil.
func (t *thinner) learn(topic []byte, e batch.Entry) {
	if topic == nil {
		return
	}
	key := maphash.Bytes(topicSeed, topic)
	latest, known := t.latest[key]
	if e.Position > latest && (known || len(t.latest) < maxRetainedTopics) {
		if t.latest == nil {
			t.latest = map[uint64]uint64{}
		}
		t.latest[key] = e.Position
		if known && latest <= t.passed {
			t.superseded += int64(len(e.Body))
		}
	}
}

// Rescan makes thinning and the census look at every row again.
func (w *Writer) Rescan() { w.census, w.Exhausted = nil, false }

// Drained forgets what was learned of a lane that is now empty.
func (w *Writer) Drained(i int) { w.thinners[i] = thinner{} }

// thin drops the oldest QoS 0 of the heaviest senders if the log is nearly
// full. What stays keeps its order and its ids.
func (w *Writer) thin(j *Job) error {
	if j.needed() <= j.Quota.ThinAbove() || j.Again { // trimming and counting come first
		return nil
	}
	w.Exhausted, j.DroppedOf = false, map[string]int64{}
	before := [disk.Lanes]uint64{j.Lanes[0].ThinUpTo, j.Lanes[1].ThinUpTo}
	for rows, rewritten := 0, int64(0); j.needed() > j.Quota.ThinTo(); rows += rowsPerChoice {
		if rows >= rowsPerThinning || rewritten > j.Quota.Memory/2 {
			j.Again = true
			return nil
		}
		for i := range w.thinners {
			if t := &w.thinners[i]; t.superseded >= j.Quota.Retained/4 {
				t.passed, t.superseded = 0, 0
				w.census.Rewind(i)
			}
		}
		victims := w.census.Heaviest(before, j.Quota.Room)
		if len(victims) == 0 {
			w.Exhausted = true
			return nil
		}
		n, err := w.thinRows(j, victims)
		if err != nil {
			return err
		}
		rewritten += n
	}
	return nil
}

// thinRows thins the first few rows that hold QoS 0 of the victims, in the last
// lane that has any. It returns about how many bytes it wrote.
func (w *Writer) thinRows(j *Job, victims map[*share.Usage]bool) (rewritten int64, err error) {
	i, after := disk.Lanes, uint64(disk.End)
	for after == disk.End {
		i--
		for u := range victims {
			if u.After[i] < min(u.UpTo[i], j.Lanes[i].ThinUpTo) {
				after = min(after, u.After[i])
			}
		}
	}
	for rows := 0; rows < rowsPerChoice && rewritten <= j.Quota.Memory/4 && j.needed() > j.Quota.ThinTo(); rows++ {
		row, records, ok, err := j.rows.Next(uint8(i), max(after, j.Ledger.Lanes[i].Acked), j.Lanes[i].ThinUpTo, 1)
		if err != nil {
			return 0, err
		}
		if !ok {
			after = j.Lanes[i].ThinUpTo
			break
		}
		after = row.Last
		w.thinners[i].passed = max(w.thinners[i].passed, after)
		n, err := w.thinRow(j, i, row, records.After(j.Lanes[i].Trimmable), victims)
		if err != nil {
			return 0, err
		}
		rewritten += n
	}
	for u := range victims {
		u.After[i] = max(u.After[i], after)
	}
	return rewritten, nil
}

// thinRow returns about how many bytes it wrote. It counts the drops in the
// ledger of the same transaction, so that a crash cannot hide them.
func (w *Writer) thinRow(j *Job, i int, row disk.Row, b batch.Batch, victims map[*share.Usage]bool) (int64, error) {
	t := &w.thinners[i]
	for e := range b.All {
		_, topic := batch.Peek(e.Body)
		t.learn(topic, e)
	}
	var dropped disk.Drops
	kept, last := b, b.Base
	kept.Data = nil
	for e := range b.All {
		qos0, topic := batch.Peek(e.Body)
		latest := topic != nil && t.latest[maphash.Bytes(topicSeed, topic)] <= e.Position
		u, delivered := w.census.Of(e.Body), e.Position <= j.Ledger.Lanes[i].Acked
		if !qos0 || delivered || !victims[u] || latest && !u.Strict {
			kept.Data, last = batch.Append(kept.Data, last, e), e.Mark
			continue
		}
		j.Lanes[i].Thinned = append(j.Lanes[i].Thinned, e.Position)
		_, device, _, _ := batch.Split(e.Body)
		j.DroppedOf[string(device)]++
		dropped = dropped.Plus(w.Clock, disk.OneDrop(b.Stamp(e)))
	}
	if dropped.Count == 0 {
		return 0, nil
	}
	j.Ledger.Lanes[i].Waiting -= dropped.Count
	j.Ledger.Dropped += dropped.Count
	j.Ledger.Thinned, j.Dropped = j.Ledger.Thinned.Plus(w.Clock, dropped), j.Dropped.Plus(w.Clock, dropped)
	return int64(len(row.Batch)) * int64(len(kept.Data)) / int64(len(b.Data)), w.insert(j, i, lane.Piece{Batch: kept, Sealed: true, Replaces: row.Last - 1, Last: row.Last})
}
