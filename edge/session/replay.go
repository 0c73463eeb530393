package session

import (
	"math"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/retained"
)

// A subscription may select every retained message, and a client may subscribe
// again and again. So only a few are queued at once. For more, the queue holds one
// entry that stands for them all, and is expanded as the client takes them.
const (
	smallReplay = 256 // messages looked at
	// A replay is expanded this much at a time.
	replayBatch, replayBatchBytes = 64, 64 << 10
	// The sequence numbers before a replay's own are for its messages.
	replaySequences = 1 << 24
)

// replay is the state of such an entry, whose message has the filter for a topic.
type replay struct {
	version   uint64              // of the retained store: later messages come as any others do
	selection *retained.Selection // made when its turn comes
	memory    int64               // of the selection
	sequence  uint64              // the next to use
}

func (d *Delivery) replay() *replay {
	if d.via == nil {
		return nil
	}
	return d.via.replay
}

// SendRetained queues the retained messages that sub selects, oldest first.
func (sub *Subscription) SendRetained() {
	if sub.replayWaits {
		return
	}
	s, store := sub.session, sub.session.table.Retained
	if few, ok := sub.fewRetained(); ok {
		for _, m := range few {
			sub.Deliver(m, true)
		}
		return
	}
	sub.replayWaits = true
	d := Delivery{
		Kept: kept.New(&message.Message{Topic: sub.group.key}, s.table.Timers.Stamp()), QoS: sub.QoS,
		via: &via{replay: &replay{version: store.Version(), sequence: s.queue.nextSequence}},
	}
	if d.QoS > 0 {
		s.queue.nextSequence += replaySequences
	}
	s.table.published++
	s.Prepare(&s.table.Journal.State, &d)
	s.Enqueue(d)
}

// fewRetained returns the retained messages for sub, if its queue can take them all at once.
func (sub *Subscription) fewRetained() (few []*kept.Message, ok bool) {
	s, t := sub.session, sub.session.table
	limit, room := smallReplay, min(t.Ledger.Share()/8, int64(t.MaxQueuedBytes/2))-s.queue.bytes
	if s.queue.waiting.Len() >= MaxInFlight {
		limit = 0
	}
	selection := t.Retained.Select(sub.group.filter, t.Retained.Version(), limit)
	if selection == nil {
		return nil, false
	}
	for m := selection.Next(); m != nil; m = selection.Next() {
		if s.MayReceive(m.Topic) {
			few, room = append(few, m), room-m.Size
		}
	}
	return few, len(few) == 0 || room >= 0 && s.queue.waiting.Len()+len(few) <= t.MaxQueued
}

// expand puts the next messages of the replay at the front of the queue before it.
func (s *Session) expand() {
	t, q := s.table, &s.queue
	entry := *q.waiting.Front()
	r, sub := entry.replay(), s.subscriptions[entry.Kept.Topic]
	if sub == nil {
		s.finish(q.waiting.Pop())
		return
	}
	if r.selection == nil {
		sub.replayWaits = false
		r.selection = t.Retained.Select(sub.group.filter, r.version, math.MaxInt)
		r.memory = r.selection.Memory()
		s.charge(r.memory, 0)
	}
	var batch []Delivery
	for bytes := int64(0); len(batch) < min(replayBatch, t.MaxQueued/2+1) && bytes < replayBatchBytes; {
		m := r.selection.Next()
		if m == nil {
			s.finish(q.waiting.Pop())
			break
		}
		if s.MayReceive(m.Topic) {
			d := sub.deliveryOf(&m.Message)
			d.Kept, d.Retain, d.QoS, d.sequence = m, true, min(d.QoS, entry.QoS), r.sequence
			r.sequence += uint64(min(d.QoS, 1))
			batch, bytes = append(batch, d), bytes+m.Size
		}
	}
	for _, d := range slices.Backward(batch) {
		t.published++
		s.persist(&t.Journal.State, &d)
		s.gate(&d)
		s.chargeDelivery(&d, 1)
		q.waiting.PushFront(d)
	}
}

// endReplay is for an entry that leaves the queue.
func (s *Session) endReplay(d *Delivery) {
	s.charge(-d.replay().memory, 0)
	if sub := s.subscriptions[d.Kept.Topic]; sub != nil && d.replay().selection == nil {
		sub.replayWaits = false
	}
}
