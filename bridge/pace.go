package bridge

import (
	"time"
)

// On a metered link, this much content goes without waiting: more would save next to nothing.
const meteredBurst = 64 << 10

// holds reports whether the lane's next entry should wait for others to join it, in a
// batch or, on a metered link, in one burst of packets. It sets the alarm for the wait's end.
func (s *sender) holds(l *lane, now time.Time) bool {
	first := l.entries.At(l.next)
	if !l.gathers || first.Position <= s.released || !s.config.Metered && !s.encoder.batches(first) {
		return false
	}
	age, room := s.env.Clock.Age(first.Received), meteredBurst
	if !s.config.Metered {
		room = s.batchRoom(now)
	}
	count, urgent := 0, !s.caughtUp && s.config.Metered
	for ; room >= 0 && l.load(l.next+uint64(count)) != nil; count++ {
		e := l.entries.At(l.next + uint64(count))
		room -= e.batchSize()
		urgent = urgent || s.cannotWait(e)
	}
	wait := s.memory.pairing.Hold(count, s.config.BatchDelay) - age
	if wait <= 0 || urgent || room < 0 || l.bytes >= maxLaneBytes {
		s.released = l.entries.At(l.next + uint64(count) - 1).Position
		return false
	}
	s.alarm.Set(now.Add(wait))
	if s.caughtUp && !s.config.Metered {
		s.restUntil = now.Add(min(wait, 20*time.Millisecond)) // no need to count again for each new record
	}
	return true
}

// cannotWait reports whether e might expire while it is held, or is a request or an answer to one.
func (s *sender) cannotWait(e *entry) bool {
	soon := 2 * s.memory.pairing.Hold(1, s.config.BatchDelay)
	if e.route != nil && e.route.Expiry > 0 && e.route.Expiry < soon {
		return true
	}
	p := e.Properties
	return p != nil && (p.Expires && time.Duration(p.Expiry)*time.Second < soon || p.CorrelationData != nil || p.ResponseTopic != "")
}

// noteBatch tells the pairing of a batch of live messages.
func (s *sender) noteBatch(l *lane, first *entry, count int) {
	if l.gathers && s.config.pairs {
		s.memory.pairing.Sent(count, time.Since(s.env.started)-s.env.Clock.Age(first.Received))
	}
}

// hasRoom reports whether the window takes e, or a batch that begins with it.
func (s *sender) hasRoom(e *entry, now time.Time) bool {
	size := 2 * e.size() // an envelope can double it
	if s.encoder.batches(e) {
		size = max(size, s.encoder.maxBatch())
	}
	return s.window.HasRoom(now) && s.window.Fits(size)
}

// waitsToRetain keeps a lane within a broker's ration of retained publishes. A value
// that a later one replaces anyway goes without its flag, so only a topic's last ever waits.
func (s *sender) waitsToRetain(l *lane, now time.Time) bool {
	e := l.entries.At(l.next)
	if !s.isRationed(e) {
		return false
	}
	topic := e.Topic
	for n := l.next + 1; l.load(n) != nil; n++ {
		later := l.entries.At(n)
		if later.Retain && later.Topic == topic && s.decide(l, later) == sendIt {
			l.entries.At(l.next).replaced = true
			return false
		}
	}
	return !s.mayRetain(l.entries.At(l.next).upstreamTopic(), now)
}

func (s *sender) isRationed(e *entry) bool {
	return s.limits.RetainedGap > 0 && e.Retain && !e.replaced && !s.limits.NoRetain && !s.encoder.batches(e)
}

// mayRetain reports whether an upstream topic's turn has come, and otherwise sets the alarm for it.
func (s *sender) mayRetain(topic string, now time.Time) bool {
	next := s.memory.retained.NextRetained(topic)
	if now.Before(next) {
		s.alarm.Set(next)
	}
	return !now.Before(next)
}

func (e *entry) upstreamTopic() string {
	if e.route == nil {
		return e.Topic
	}
	return e.route.UpstreamName(e.Topic)
}
