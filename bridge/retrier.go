package bridge

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
)

// retrier carries out the set-aside policy's rounds on one connection.
type retrier struct {
	env      *environment
	out      *publisher
	encoder  *encoder
	refusals *refusals
	policy   *aside.Policy
	open     func(*source) *stream
	backlog  [2]*stream

	releasing       *stream // nil unless a queue is being released
	tried           *entry  // nil unless a try is in flight
	wentAlone       bool    // the last try did, and the backlog has had no turn since
	endedConnection bool    // a try did, with nothing else in flight
}

// send takes the steps that are due. It reports whether the next stream may send.
func (r *retrier) send(now time.Time) (yield bool) {
	if memory := r.refusals.memory; r.env.Store.RetryRequests() != memory.retryRequests {
		memory.loadQueues(r.env.Store) // an import may have added some
		r.policy.RetryAll(now)
	}
	for range maxBurst {
		r.policy.Start(now)
		step, ok := r.policy.Step()
		if !ok {
			if next, ok := r.policy.Next(); ok {
				r.out.alarm.Set(next)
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
			r.out.alarm.Set(now.Add(10 * r.env.timing.resendGap))
			return true
		}
		if !more {
			return yield
		}
	}
	r.out.alarm.Set(now)
	return true
}

// try sends one message. more says that the step has ended without waiting for the broker.
func (r *retrier) try(step aside.Step, now time.Time) (yield, more bool, err error) {
	if r.tried != nil {
		return true, false, nil
	}
	var record [1]buffer.Record
	n, err := r.env.Store.ReadAside(step.Queue, step.Position, record[:])
	if err != nil {
		return true, false, err
	}
	if n == 0 {
		return true, r.exhausted(step, now), nil
	}
	e := new(r.encoder.entry(record[0]))
	later := step.Kind == aside.TryLater
	alone := step.Refusal.Closes && (!later || !step.Refusal.Foreseen)
	switch {
	case e.isExpired(r.env.Clock):
		r.env.Store.RemoveAside(step.Queue, e.Position-1, e.Position)
		r.env.Store.NoteDropped("", "expired", 1, e.Received, e.Received)
	case later && r.policy.SeemsTooLarge(e.summary()):
		r.policy.Skipped(e.Position, now)
	case !r.out.mayTry(e, alone, now):
		return false, false, nil
	default:
		r.tried = e
		m, _ := r.encoder.encode([]entry{*e}, 0)
		refusal := r.out.publish(m, &e.Record, origin{owner: r, alone: alone}, now)
		if refusal == nil {
			r.wentAlone = alone
			return !alone, false, nil
		}
		r.tryAnswered(refusalOf(refusal), now)
	}
	return true, true, nil
}

func (r *retrier) answered(_ publish, refusal *link.Refusal, now time.Time) {
	r.tryAnswered(refusalOf(refusal), now)
}

func (r *retrier) tryAnswered(refusal *aside.Refusal, now time.Time) {
	step, _ := r.policy.Step()
	e := r.tried
	r.tried = nil
	remove := r.policy.Answered(e.summary(), e.Position, refusal, now)
	if remove {
		r.removeDelivered(step.Queue, e.Position)
	}
	if refusal != nil {
		r.refusals.warn(e, *refusal)
	}
}

func (r *retrier) removeDelivered(queue string, at buffer.Position) {
	r.env.Store.RemoveAside(queue, at-1, at)
	r.env.forwarded.Add(1)
}

// exhausted reports whether the step has ended. A queue is not empty while messages are on their way to it.
func (r *retrier) exhausted(step aside.Step, now time.Time) bool {
	if step.Kind != aside.TryLater && slices.ContainsFunc(r.backlog[:], func(s *stream) bool { return s.lane.diverting[step.Queue] > 0 }) {
		return false
	}
	r.policy.Exhausted(now)
	r.refusals.clearWarnings()
	r.out.alarm.Set(now) // for the lanes that waited
	return true
}

// overtake moves some messages. The one that overtook them leaves last, so after a crash it is sent last again.
func (r *retrier) overtake(step aside.Step, now time.Time) error {
	var records [64]buffer.Record
	n, err := r.env.Store.ReadAside(step.Queue, 0, records[:])
	var through buffer.Position
	for i := 0; i < n && err == nil && records[i].Position < step.Position; i++ {
		err = r.refusals.enqueue(&entry{Record: records[i], overtaken: true, refusal: &step.Refusal}, now)
		if err == nil {
			through = records[i].Position
		}
	}
	switch {
	case through != 0:
		r.env.Store.RemoveAside(step.Queue, 0, through)
	case err == nil:
		if step.Delivered {
			r.removeDelivered(step.Queue, step.Position)
		}
		r.policy.Moved(now)
	}
	return err
}

func (r *retrier) release(step aside.Step, now time.Time) (yield, more bool) {
	memory := r.refusals.memory
	if memory.released == nil {
		memory.released = releaseSource(r.env.Store, step.Queue)
	}
	if r.releasing == nil {
		r.releasing = r.open(memory.released)
	}
	yield = r.releasing.send(now)
	l, over := r.releasing.lane, r.releasing.stopped
	if !over && l.atEnd && l.entries.Len() == 0 {
		more = l.load(l.next) != nil // retiring may have added to this very queue
		over = !more && r.exhausted(step, now)
	}
	r.refusals.longRelease = !over && !l.atEnd
	if over {
		r.releasing, memory.released = nil, nil
	}
	return yield, more || over
}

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
	return &source{released: true, open: open, remove: func(through buffer.Position) { store.RemoveAside(queue, 0, through) }}
}
