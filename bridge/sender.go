package bridge

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/buffer"
)

const (
	// A turn of the loop takes about this many records at most, so that its clock
	// stays true and acknowledgements are read.
	maxBurst = 2048
	// Live traffic goes out at most this often, so that at high rates many messages
	// share one write and one wake-up. A lone message does not wait.
	burstGap = 2 * time.Millisecond
	// A gateway whose oldest message is older than this is catching up again.
	behindAfter = time.Minute
)

// senderMemory is what one connection's sender tells the next.
type senderMemory struct {
	backlog       [2]*source // by lane
	batches       batchMemory
	refusals      refusalMemory
	clockDeadline time.Time
}

func newSenderMemory(env *environment) *senderMemory {
	m := &senderMemory{
		backlog:  [2]*source{backlogSource(env.Store, buffer.Priority), backlogSource(env.Store, buffer.Normal)},
		batches:  batchMemory{limit: batchLimit{hold: backoff.Backoff{First: 2 * env.timing.firstOmission, Max: time.Hour}}},
		refusals: refusalMemory{policy: aside.New(env.timing.aside), reports: rate.NewLimiter(rate.Every(time.Minute), 100)},
	}
	m.refusals.loadQueues(env.Store)
	return m
}

// sender gives the streams of one connection their turns. They read the buffer afresh
// from its first unacknowledged record, so nothing that is only in memory matters.
type sender struct {
	env     *environment
	memory  *senderMemory
	out     *publisher
	batches *batcher

	backlog     [2]*stream // by lane
	restoration *restoration
	retrier     *retrier
	refusals    *refusals

	caughtUp             bool
	lastBurst, restUntil time.Time
}

func newSender(env *environment, config Config, memory *senderMemory, out *publisher, inOutage bool) *sender {
	waiting := env.Store.Stats().Waiting
	s := &sender{
		env: env, memory: memory, out: out, caughtUp: !inOutage && waiting[buffer.Priority]+waiting[buffer.Normal] == 0,
		refusals: &refusals{env: env, gateway: config.Gateway, alarm: out.alarm, memory: &memory.refusals, policy: memory.refusals.policy},
	}
	if inOutage {
		memory.refusals.policy.Restart()
	}
	encoder := newEncoder(config, env.Clock, out)
	s.batches = &batcher{env: env, config: config, memory: &memory.batches, out: out}
	open := func(from *source) *stream {
		return &stream{env: env, out: out, encoder: encoder, batches: s.batches, refusals: s.refusals, lane: newLane(from, encoder.entry)}
	}
	s.backlog = [2]*stream{open(memory.backlog[buffer.Priority]), open(memory.backlog[buffer.Normal])}
	s.restoration = &restoration{restorer: &env.restorer, out: out, policy: s.refusals.policy, open: open}
	s.retrier = &retrier{env: env, out: out, encoder: encoder, refusals: s.refusals, policy: s.refusals.policy, open: open, backlog: s.backlog}
	return s
}

// takeAcks also removes from the buffer what the broker has accepted.
func (s *sender) takeAcks(now time.Time) (answered bool) {
	answered = s.out.takeAcks(now)
	if !answered {
		return false
	}
	restoring := s.restoration.streams
	for _, stream := range [...]*stream{s.backlog[0], s.backlog[1], s.retrier.releasing, restoring[0], restoring[1]} {
		if stream != nil {
			stream.retire(now)
		}
	}
	return true
}

// pump sends what the window allows. It reports whether new records would be welcome.
func (s *sender) pump(now time.Time) (welcome bool) {
	s.holdForClock(now)
	if now.Before(s.restUntil) {
		s.out.alarm.Set(s.restUntil)
		return false
	}
	if s.out.sendingAlone() {
		return false
	}
	before := s.out.window.Count
	s.out.beginTurn()
	s.batches.beginTurn(s.caughtUp)
	welcome = s.restoration.send(buffer.Priority, now) && s.backlog[buffer.Priority].send(now)
	restored := welcome && s.restoration.send(buffer.Normal, now)
	if restored {
		welcome = s.sendRest(now)
	}
	if s.out.window.Count != before {
		s.lastBurst = now
	}
	s.restUntil = s.batches.recountAt
	s.out.endTurn(welcome && restored, now)
	s.noteProgress(now)
	if s.caughtUp && s.env.restorer.repeat() {
		s.out.alarm.Set(now)
	}
	return welcome
}

// sendRest sends the normal lane and the dead letters that are due. A long release gets
// what live traffic leaves, and tries that go alone take turns with the backlog.
func (s *sender) sendRest(now time.Time) (drained bool) {
	normal := s.backlog[buffer.Normal]
	if s.caughtUp && s.retrier.releasing != nil || s.retrier.wentAlone {
		s.retrier.wentAlone = false
		return normal.send(now) && s.retrier.send(now)
	}
	return s.retrier.send(now) && normal.send(now)
}

// noteProgress notices that the backlog has arrived, or that the gateway has fallen behind while connected.
func (s *sender) noteProgress(now time.Time) {
	switch l := s.backlog[buffer.Normal].lane; {
	case !s.caughtUp && s.backlog[buffer.Priority].lane.caughtUp() && l.caughtUp():
		s.caughtUp = true
	case s.caughtUp && l.entries.Len() > 0 && s.env.Clock.Age(l.entries.Front().Received) > behindAfter+s.batches.config.BatchDelay:
		s.caughtUp, l.sawEnd = false, false
	default:
		return
	}
	s.out.alarm.Set(now) // for the status
}

// holdForClock holds the backlog for a moment on a box that does not know the
// time. A link that has just come up usually brings it, and with it the true times.
func (s *sender) holdForClock(now time.Time) {
	if s.memory.clockDeadline.IsZero() {
		s.memory.clockDeadline = now.Add(s.env.timing.clockGrace)
	}
	if now.Before(s.memory.clockDeadline) && !s.env.Clock.Known() {
		s.restUntil = now.Add(s.env.timing.resendGap)
	}
}
