package session

import (
	"slices"

	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Trim drops what waits for s, down to its own limits.
func (s *Session) Trim() {
	t, q := s.table, &s.queue
	for q.waiting.Len() > t.MaxQueued || q.waiting.Len() > 1 && q.bytes-q.inFlightBytes > int64(t.MaxQueuedBytes) {
		s.dropOne()
	}
}

func (s *Session) dropOne() {
	d := s.queue.removeVictim()
	if d.Kept.Expired(s.table.Timers) {
		s.drop(d, droppedExpired)
		return
	}
	if !s.queue.overflowing {
		s.queue.overflowing = true
		s.table.Log.Warn("a subscriber's queue is full, so its oldest messages are dropped",
			"device", s.Device, "client_id", s.ClientID, "connected", s.Conn != nil)
	}
	s.table.Overflowed(s.account)
	s.drop(d, droppedOverflow)
}

// senders says who has filled a queue that overflows.
type senders struct {
	memory   map[uint32]int64 // by kept.Message.Sender
	heaviest uint32
	most     int64 // that the heaviest has had
	before   int   // none of the heaviest's deliveries stands before this place
	drops    int   // since all were counted
}

func (t *senders) add(m *kept.Message) {
	t.memory[m.Sender] += m.Memory()
	t.weigh(m.Sender)
}

func (t *senders) weigh(sender uint32) {
	if t.memory[sender] > t.memory[t.heaviest] {
		t.heaviest, t.before = sender, 0
	}
	t.most = max(t.most, t.memory[t.heaviest])
}

// remove looks for the heaviest again once that has lost half, or the quiet would pay for the next heaviest.
func (t *senders) remove(m *kept.Message) {
	t.memory[m.Sender] -= m.Memory()
	t.drops++
	if t.memory[t.heaviest] < t.most/2 {
		t.most = 0
		for sender := range t.memory {
			t.weigh(sender)
		}
	}
}

// removeVictim takes out the oldest delivery, unless another sender has over twice
// as much in the queue: then it is that one's oldest, so that a flood does not wash
// out the messages of the quiet. A replay stands for many, and goes last.
func (q *queue) removeVictim() Delivery {
	items := q.waiting.Items()
	if q.senders == nil || q.senders.drops > len(items)/8 {
		q.senders = &senders{memory: map[uint32]int64{}}
		for i := range items {
			q.senders.add(items[i].Kept)
		}
	}
	t := q.senders
	place := max(slices.IndexFunc(items, func(d Delivery) bool { return d.replay() == nil }), 0)
	if t.memory[t.heaviest] > 2*t.memory[items[place].Kept.Sender] {
		from := min(max(t.before, place), len(items))
		if i := slices.IndexFunc(items[from:], func(d Delivery) bool { return d.Kept.Sender == t.heaviest && d.replay() == nil }); i >= 0 {
			place, t.before = from+i, from+i+1
		} else {
			t.drops = len(items) // the count is out of date
		}
	}
	t.remove(items[place].Kept)
	return q.removeWaiting(place)
}

func (q *queue) removeWaiting(place int) Delivery {
	if q.senders != nil && place < q.senders.before {
		q.senders.before--
	}
	return q.waiting.Remove(place)
}

// HalfFull reports whether s's queue is, or the room that it shares with others.
func (s *Session) HalfFull() bool {
	t, waiting := s.table, s.queue.waiting.Len()
	return waiting > t.MaxQueued/2 || s.queue.bytes > int64(t.MaxQueuedBytes/2) || waiting > 0 && s.sharedRoomHalfFull()
}

func (s *Session) sharedRoomHalfFull() bool {
	l := s.table.Ledger
	half := func(r ledger.Resource) bool { return l.Used(r) > l.Limit(r)/2 }
	return half(ledger.QueueMemory) || s.Stored() && half(ledger.QueueDisk) ||
		s.account.Used(ledger.QueueMemory) > s.account.Room(ledger.Memory)
}

// TrimQueues cuts an account's longest queues down to a level that falls until
// enough has gone, so that a short queue does not pay for a long one.
func (t *Table) TrimQueues(of *ledger.Account, storedOnly bool, enough func() bool) {
	weight := func(s *Session) int64 {
		return s.queue.bytes - s.queue.inFlightBytes + int64(s.queue.waiting.Len())*(kept.Overhead+deliveryOverhead)
	}
	var queues []*Session
	var level int64
	for _, s := range t.sessions {
		if s.queue.waiting.Len() > 0 && s.account.Within(of) && (s.Stored() || !storedOnly) {
			queues, level = append(queues, s), max(level, weight(s))
		}
	}
	for level > 0 {
		level -= level/32 + 1
		for _, s := range queues {
			for weight(s) > level {
				s.dropOne()
				if enough() {
					return
				}
			}
			s.Shrink()
		}
	}
}
