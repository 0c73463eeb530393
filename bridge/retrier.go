package bridge

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/buffer"
)

// retrier carries out the set-aside policy's rounds on one connection.
type retrier struct {
	sender *sender
	policy *aside.Policy
	store  *buffer.Store

	lane      *lane // of the queue that is being released
	tried     entry
	trying    bool // tried is in flight
	wentAlone bool // the last try did, and the backlog has had no turn since
	record    [1]buffer.Record
}

// run takes the steps that are due. It reports whether the next lane may send.
func (r *retrier) run(now time.Time) (yield bool) {
	s := r.sender
	if retryRequests := r.store.RetryRequests(); retryRequests != s.memory.retryRequests {
		s.memory.retryRequests = retryRequests
		s.memory.loadQueues(r.store) // an import may have added some
		r.policy.RetryAll(now)
	}
	for range maxBurst {
		r.policy.Start(now)
		step, ok := r.policy.Step()
		if !ok {
			if next, ok := r.policy.Next(); ok {
				s.alarm.Set(next)
			}
			return true
		}
		var more bool
		var err error
		switch step.Kind {
		case aside.Release:
			yield, more = r.release(step, now)
		case aside.Overtake:
			yield = true
			more, err = true, r.overtake(step, now)
		default:
			yield, more, err = r.try(step, now)
		}
		if err != nil {
			s.alarm.Set(now.Add(10 * s.env.timing.resendGap))
			return true
		}
		if !more {
			return yield
		}
	}
	s.alarm.Set(now)
	return true
}

// try sends one message. more says that the step has ended without waiting for the broker.
func (r *retrier) try(step aside.Step, now time.Time) (yield, more bool, err error) {
	s := r.sender
	if r.trying {
		return true, false, nil
	}
	n, err := r.store.ReadAside(step.Queue, step.Position, r.record[:])
	if err != nil {
		return true, false, err
	}
	if n == 0 {
		return true, r.exhausted(step, now), nil
	}
	r.tried = entryOf(r.record[0], s.config.Routes)
	e := &r.tried
	later := step.Kind == aside.TryLater
	alone := step.Refusal.Closes && !step.Refusal.Foreseen || step.Refusal.Closes && !later
	switch {
	case s.encoder.isExpired(e):
		r.store.RemoveAside(step.Queue, e.Position-1, e.Position)
		r.store.NoteDropped("expired", 1, e.Received, e.Received)
	case later && r.policy.SeemsTooLarge(e.summary()):
		r.policy.Skipped(e.Position, now)
	case !s.mayTry(e, alone, now):
		return false, false, nil
	default:
		r.trying = true
		m, _ := s.encoder.encode([]entry{*e})
		refusal := refusalOf(s.publish(m, origin{retry: true, alone: alone}, now))
		if refusal == nil {
			r.wentAlone = alone
			return !alone, false, nil
		}
		r.answered(refusal, now)
	}
	return true, true, nil
}

// answered takes the answer to a try. A nil refusal is acceptance.
func (r *retrier) answered(refusal *aside.Refusal, now time.Time) {
	step, _ := r.policy.Step()
	e := r.tried
	r.tried, r.trying = entry{}, false
	remove := r.policy.Answered(e.summary(), e.Position, refusal, now)
	if remove {
		r.removeDelivered(step.Queue, e.Position)
	}
	if refusal != nil {
		r.sender.warnRefused(&e, *refusal)
	}
}

func (r *retrier) removeDelivered(queue string, at buffer.Position) {
	r.store.RemoveAside(queue, at-1, at)
	r.sender.env.forwarded.Add(1)
}

// exhausted reports whether the step has ended. A queue is not empty while messages are on their way to it.
func (r *retrier) exhausted(step aside.Step, now time.Time) bool {
	s := r.sender
	if step.Kind != aside.TryLater && slices.ContainsFunc(s.lanes[:], func(l *lane) bool { return l.diverting[step.Queue] > 0 }) {
		return false
	}
	r.policy.Exhausted(now)
	for _, own := range []bool{false, true} {
		if r.policy.Held(own) == 0 {
			s.env.warnings.Clear(refusalWarning(own))
		}
	}
	s.alarm.Set(now) // for the lanes that waited
	return true
}

// overtake moves some messages. The one that overtook them leaves last, so after a crash it is sent last again.
func (r *retrier) overtake(step aside.Step, now time.Time) error {
	var records [64]buffer.Record
	n, err := r.store.ReadAside(step.Queue, 0, records[:])
	var through buffer.Position
	for i := 0; i < n && err == nil && records[i].Position < step.Position; i++ {
		err = r.sender.setAside(&entry{Record: records[i], overtaken: true, refusal: &step.Refusal}, now)
		if err == nil {
			through = records[i].Position
		}
	}
	switch {
	case through != 0:
		r.store.RemoveAside(step.Queue, 0, through)
	case err == nil:
		if step.Delivered {
			r.removeDelivered(step.Queue, step.Position)
		}
		r.policy.Moved(now)
	}
	return err
}

func (r *retrier) release(step aside.Step, now time.Time) (yield, more bool) {
	s := r.sender
	if s.memory.released == nil {
		s.memory.released = releaseSource(r.store, step.Queue)
	}
	if r.lane == nil {
		r.lane = newLane(s.memory.released, s.config.Routes)
	}
	l := r.lane
	yield = s.drain(l, now)
	if r.lane == nil {
		return true, true
	}
	if l.atEnd && l.entries.Len() == 0 {
		// Retiring may have added to this very queue.
		more = l.load(l.next) != nil || r.exhausted(step, now)
		if more && l.entries.Len() == 0 {
			r.endRelease()
		}
	}
	return yield, more
}

func (r *retrier) endRelease() { r.lane, r.sender.memory.released = nil, nil }

func releaseSource(store *buffer.Store, queue string) *source {
	open := func() func([]buffer.Record) (int, error) {
		var after buffer.Position
		var ahead []buffer.Record
		return func(dst []buffer.Record) (n int, err error) {
			if len(ahead) == 0 {
				ahead = make([]buffer.Record, 16)
				n, err = store.ReadAside(queue, after, ahead)
				ahead = ahead[:n]
			}
			n = copy(dst, ahead)
			if n > 0 {
				after, ahead = dst[n-1].Position, ahead[n:]
			}
			return n, err
		}
	}
	return &source{kind: released, open: open, remove: func(through buffer.Position) { store.RemoveAside(queue, 0, through) }}
}
