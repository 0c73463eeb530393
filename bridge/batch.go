package bridge

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/window"
	"github.com/pulsegate/pulsegate/buffer"
)

const (
	// A batch aims at this size on the wire, which every known broker takes, and
	// holds no more content than the second, however well that compresses.
	batchWireBytes, maxBatchBytes = 120 << 10, 1 << 20
	// What a message adds to a batch's header, roughly.
	batchOverhead = 16
)

func (e *entry) batchSize() int { return e.size() - entryOverhead + batchOverhead }

// batchRoom returns how much content the next batch may have. On a slow link
// the window keeps it small, so that a verdict does not wait long behind it.
func (s *sender) batchRoom(now time.Time) int {
	wire := min(batchWireBytes, s.encoder.maxBatch()/10*9, max(s.window.MaxBytes, window.FirstBytes)/2)
	return int(min(float64(wire)*max(s.memory.compression, 1), float64(s.memory.batches.at(now))))
}

// gather returns how many entries make the next batch.
func (s *sender) gather(l *lane, now time.Time) (count int) {
	for room := s.batchRoom(now); l.load(l.next+uint64(count)) != nil; count++ {
		e := l.entries.At(l.next + uint64(count))
		room -= e.batchSize()
		if count > 0 && (room < 0 || !s.encoder.batches(e) || s.decide(l, e) != sendIt) {
			return count
		}
	}
	return count
}

// fold replaces the entries of a batch that has been sent by one without
// content, so that memory does not limit what may be in flight. If the batch is
// refused, the lane is read again. It returns the size of the content.
func (l *lane) fold(first uint64, count int) (content int) {
	entries := l.run(first, count)
	for i := range entries {
		content, l.bytes = content+entries[i].batchSize(), l.bytes-entries[i].size()
	}
	entries[0] = entry{Record: buffer.Record{Position: entries[count-1].Position, Received: entries[0].Received}, folded: count, foldedFrom: entries[0].Position}
	l.bytes += entries[0].size()
	l.entries.Cut(int(first+1-l.entries.First), count-1)
	return content
}

// batchLimit allows for a size limit that the broker did not state. It is only a
// guess, since a link that breaks looks the same, so it lapses.
type batchLimit struct {
	content int
	until   time.Time
	hold    backoff.Backoff
	proven  int // the largest packet that was accepted since the last failure
	passed  int // the most content that was ever accepted
}

func (b *batchLimit) at(now time.Time) int {
	if now.Before(b.until) {
		return b.content
	}
	return maxBatchBytes
}

func (b *batchLimit) accepted(p publish) {
	b.proven, b.passed = max(b.proven, p.Size), max(b.passed, p.Of.content)
}

// explained follows a dead letter, to find which the batches were halved again and again.
func (b *batchLimit) explained() {
	b.content = max(b.content, b.passed)
	if b.passed == 0 {
		b.until = time.Time{}
	}
}

// shrink follows a publish that failed, and reports whether the limit fell.
func (b *batchLimit) shrink(p publish, now time.Time) (fell bool) {
	if p.Of.content == 0 {
		return false
	}
	fell = p.Size > b.proven && p.Of.content/2 < b.at(now)
	if fell {
		b.content, b.until = p.Of.content/2, now.Add(b.hold.Next())
	}
	b.proven = 0 // the broker may have been given a lower limit
	return fell
}
