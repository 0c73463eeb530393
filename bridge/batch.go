package bridge

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/gather"
	"github.com/pulsegate/pulsegate/bridge/window"
	"github.com/pulsegate/pulsegate/buffer"
)

const (
	// A batch aims at this size on the wire, which every known broker takes, and
	// holds no more content than the second, however well that compresses.
	batchWireBytes, maxBatchBytes = 120 << 10, 1 << 20
	// On a metered link, this much content goes without waiting: more would save next to nothing.
	meteredBurst = 64 << 10
	// While messages wait for a batch, those that join them are counted this often.
	recountGap = 20 * time.Millisecond
)

// maxBatchPacket lets two batches fit a broker's limit on the bytes in flight.
func maxBatchPacket(l *cloud.Limits) int {
	if l.InFlightBytes > 0 {
		return min(l.PacketSize, l.InFlightBytes/2)
	}
	return l.PacketSize
}

// batchMemory is what one connection's batcher tells the next.
type batchMemory struct {
	limit       batchLimit
	compression float64 // of the last batch
	pairing     gather.Pairing
}

// batcher decides how much goes in a batch, and how long messages wait for others
// to join them: in a batch or, on a metered link, in one burst of packets.
type batcher struct {
	env    *environment
	config Config
	memory *batchMemory
	out    *publisher

	caughtUp  bool
	released  buffer.Position // the normal lane up to here has been held for long enough
	recountAt time.Time       // zero unless this turn has held a batch
}

func (b *batcher) beginTurn(caughtUp bool) { b.caughtUp, b.recountAt = caughtUp, time.Time{} }

// room returns how much content the next batch may have. On a slow link
// the window keeps it small, so that a verdict does not wait long behind it.
func (b *batcher) room(now time.Time) int {
	wire := min(batchWireBytes, maxBatchPacket(&b.out.limits)/10*9, max(b.out.window.MaxBytes, window.FirstBytes)/2)
	return int(min(float64(wire)*max(b.memory.compression, 1), float64(b.memory.limit.at(now))))
}

// holds reports whether the lane's next entry should wait. It sets the alarm for the wait's end.
func (b *batcher) holds(l *lane, now time.Time) bool {
	first, metered := l.entries.At(l.next), b.config.Metered
	if !l.gathers || first.Position <= b.released || !metered && !first.batched {
		return false
	}
	age, room := b.env.Clock.Age(first.Received), meteredBurst
	if !metered {
		room = b.room(now)
	}
	count, urgent := 0, metered && !b.caughtUp
	for ; room >= 0 && l.load(l.next+uint64(count)) != nil; count++ {
		e := l.entries.At(l.next + uint64(count))
		room -= e.batchSize()
		urgent = urgent || b.cannotWait(e)
	}
	wait := b.memory.pairing.Hold(count, b.config.BatchDelay) - age
	if wait <= 0 || urgent || room < 0 || l.bytes >= maxLaneBytes || b.env.Store.Failing() {
		b.released = l.entries.At(l.next + uint64(count) - 1).Position
		return false
	}
	b.out.alarm.Set(now.Add(wait))
	if b.caughtUp && !metered {
		b.recountAt = now.Add(min(wait, recountGap))
	}
	return true
}

// cannotWait reports whether e might expire while it is held, or is a request or an answer to one.
func (b *batcher) cannotWait(e *entry) bool {
	soon := 2 * b.memory.pairing.Hold(1, b.config.BatchDelay)
	if e.route != nil && e.route.Expiry > 0 && e.route.Expiry < soon {
		return true
	}
	p := e.Properties
	return p != nil && (p.Expires && time.Duration(p.Expiry)*time.Second < soon || p.CorrelationData != nil || p.ResponseTopic != "")
}

// gather returns how many entries make the lane's next batch. It ends before the first that may not join.
func (b *batcher) gather(l *lane, mayJoin func(*entry) bool, now time.Time) (count int) {
	for room := b.room(now); l.load(l.next+uint64(count)) != nil; count++ {
		e := l.entries.At(l.next + uint64(count))
		room -= e.batchSize()
		if count > 0 && (room < 0 || !e.batched || !mayJoin(e)) {
			break
		}
	}
	if l.gathers && b.config.pairs {
		b.memory.pairing.Sent(count, time.Since(b.env.started)-b.env.Clock.Age(l.entries.At(l.next).Received))
	}
	return count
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
