package writer

import (
	"hash/maphash"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
)

const (
	// rowsPerThinning bounds the time that thinning adds to one commit.
	rowsPerThinning = 256
	// maxRetainedTopics bounds memory. Retained messages on further topics are never thinned.
	maxRetainedTopics = 100_000
)

// thinner is what thinning knows of one lane.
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

// Rescan makes thinning look at every row again.
func (w *Writer) Rescan() { w.thinners[0].passed, w.thinners[1].passed, w.Exhausted = 0, 0, false }

// Drained forgets what was learned of a lane that is now empty.
func (w *Writer) Drained(i int) { w.thinners[i] = thinner{} }

// thin drops the oldest QoS 0 records if the log is nearly full, from the last
// lane first. The others keep their order and their ids.
func (w *Writer) thin(j *Job) error {
	if j.used()+j.Wanted <= j.Quota.ThinAbove() || j.Again { // trimming comes first
		return nil
	}
	w.Exhausted = false
	rows, rewritten := 0, int64(0)
	for i := disk.Lanes - 1; i >= 0; i-- {
		for t := &w.thinners[i]; j.used()+j.Wanted > j.Quota.ThinTo(); rows++ {
			if rows >= rowsPerThinning || rewritten > j.Quota.Memory/2 {
				j.Again = true
				return nil
			}
			row, ok, err := j.db.Thinnable(uint8(i), max(t.passed, j.Ledger.Lanes[i].Acked), j.Lanes[i].ThinUpTo)
			if err != nil {
				return err
			}
			if !ok && t.superseded >= j.Quota.Retained/4 {
				t.passed, t.superseded = 0, 0
				continue
			}
			if !ok {
				t.passed = max(t.passed, j.Lanes[i].ThinUpTo)
				break
			}
			t.passed = row.Last
			n, err := w.thinRow(j, i, row)
			if err != nil {
				return err
			}
			rewritten += n
		}
	}
	w.Exhausted = j.used()+j.Wanted > j.Quota.ThinTo()
	return nil
}

// thinRow returns about how many bytes it wrote. It counts the drops in the
// ledger of the same transaction, so that a crash cannot hide them.
func (w *Writer) thinRow(j *Job, i int, row disk.Row) (int64, error) {
	b, err := row.Records(j.Ledger.Lanes[i].Acked)
	if err != nil {
		return 0, err
	}
	t := &w.thinners[i]
	for e := range b.All {
		_, topic := batch.Peek(e.Body)
		t.learn(topic, e)
	}
	var dropped disk.Drops
	kept, last := b, b.Base
	kept.Data = nil
	for e := range b.All {
		if qos0, topic := batch.Peek(e.Body); !qos0 || topic != nil && t.latest[maphash.Bytes(topicSeed, topic)] <= e.Position {
			kept.Data, last = batch.Append(kept.Data, last, e), e.Mark
			continue
		}
		j.Lanes[i].Thinned = append(j.Lanes[i].Thinned, e.Position)
		dropped = dropped.Plus(w.Clock, disk.Drops{Count: 1, From: b.Stamp(e), To: b.Stamp(e)})
	}
	if dropped.Count == 0 {
		return 0, nil
	}
	j.Ledger.Lanes[i].Waiting -= dropped.Count
	j.Ledger.Dropped += dropped.Count
	j.Ledger.Thinned, j.Dropped = j.Ledger.Thinned.Plus(w.Clock, dropped), j.Dropped.Plus(w.Clock, dropped)
	return int64(len(row.Batch) * len(kept.Data) / len(b.Data)), w.insert(j, i, lane.Piece{Batch: kept, Sealed: true, Replaces: row.Last - 1, Last: row.Last})
}
