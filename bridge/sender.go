package bridge

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/gather"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/bridge/window"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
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

// origin says what a publish in flight carries: entries of a lane, a try of the retrier's, a direct message, or else a status.
type origin struct {
	lane     *lane
	entry    uint64
	content  int  // of a batch, before compression
	single   bool // the first entry of a halted lane
	retry    bool
	direct   *direct
	alone    bool // nothing else may be in flight, since it may end the connection
	outgoing *command.Outgoing
}

func (o origin) isStatus() bool { return o.lane == nil && !o.retry && o.direct == nil }

type publish = window.Publish[origin]

// senderMemory is what one connection's sender tells the next.
type senderMemory struct {
	window        window.Memory
	batches       batchLimit
	compression   float64 // of the last batch
	clockDeadline time.Time
	pairing       gather.Pairing
	retained      cloud.Pacer

	backlog        [2]*source // by lane
	released       *source
	policy         *aside.Policy
	nudges         uint64
	refusalReports *rate.Limiter
}

func newSenderMemory(env *environment) *senderMemory {
	m := &senderMemory{
		batches: batchLimit{hold: backoff.Backoff{First: 2 * env.timing.firstOmission, Max: time.Hour}},
		backlog: [2]*source{backlogSource(env.Store, buffer.Priority), backlogSource(env.Store, buffer.Normal)},
		policy:  aside.New(env.timing.aside), nudges: env.Store.AsideNudges(),
		refusalReports: rate.NewLimiter(rate.Every(time.Minute), 100),
	}
	queues, err := env.Store.AsideQueues()
	if err != nil {
		env.Log.Warn("cannot list the messages that were set aside; they are tried again after the next start", "error", err)
	}
	for _, q := range queues {
		m.policy.Load(q.Name, q.Device)
	}
	return m
}

// sender drains the buffer's lanes into one connection. It reads them afresh from their
// first unacknowledged record, so nothing that is only in its memory matters.
type sender struct {
	env       *environment
	config    Config
	memory    *senderMemory
	link      *link.Link
	alarm     *alarm.Alarm
	started   time.Time
	limits    cloud.Limits
	encoder   encoder
	policy    *aside.Policy
	commands  *command.Receiver // nil unless something that goes up may come down
	lanes     [2]*lane          // of the buffer
	restoring [2]*lane          // verdicts, and the devices' values
	retrier   retrier
	window    *window.Window[origin]
	acks      []link.Ack
	released  buffer.Position // the normal lane up to here has been held for long enough

	statusAnswered func(*link.Refusal)
	accepted       func()

	caughtUp  bool
	delivered bool // the broker has accepted a device's message
	explained bool // a message that ends connections has been set aside
	mended    bool // a change to a message's properties has been logged

	lastBurst, restUntil, limitedAt, firstPump time.Time
}

func newSender(env *environment, config Config, memory *senderMemory, l *link.Link, a *alarm.Alarm, started time.Time) *sender {
	s := &sender{env: env, config: config, memory: memory, link: l, alarm: a, started: started, limits: config.Limits}
	s.limits.InFlight = min(cmp.Or(s.limits.InFlight, window.MaxCount), l.ReceiveMaximum, window.MaxCount)
	s.limits.PacketSize = min(cmp.Or(s.limits.PacketSize, link.MaxPacketSize), l.MaxPacketSize)
	s.limits.NoRetain = s.limits.NoRetain || !l.Retain
	s.encoder = encoder{config: config, clock: env.Clock, limits: s.limits, link: l, batch: format.Batch{Smallest: config.Metered}}
	memory.retained.Limits = s.limits
	slack := time.Duration(l.Slack)
	s.window = window.New[origin](window.Options{
		Limits: s.limits, FirstTimeout: slack*env.timing.dial + 4*l.RoundTrip, LeastTimeout: slack * env.timing.silence,
	}, &memory.window)
	for id, from := range memory.backlog {
		s.lanes[id] = newLane(from, config.Routes)
	}
	s.policy, s.retrier = memory.policy, retrier{sender: s, policy: memory.policy, store: env.Store}
	waiting := env.Store.Stats().Waiting
	s.caughtUp = waiting[buffer.Priority]+waiting[buffer.Normal] == 0
	return s
}

// sendingAlone reports whether a message that may end the connection is in flight. Nothing may join it.
func (s *sender) sendingAlone() bool {
	return s.window.Count > 0 && s.window.Sent()[0].Of.alone
}

// pump sends what the window allows. It reports whether new records would be welcome.
func (s *sender) pump(now time.Time) (drained bool) {
	s.holdForClock(now)
	if now.Before(s.restUntil) {
		s.alarm.Set(s.restUntil)
		return false
	}
	if s.sendingAlone() {
		return false
	}
	before := s.window.Count
	drained = s.drain(s.lanes[buffer.Priority], now) && s.retrier.run(now) && s.restore(buffer.Priority, now) &&
		s.drain(s.lanes[buffer.Normal], now) && s.restore(buffer.Normal, now)
	if s.window.Count != before {
		s.lastBurst = now
	}
	s.noteLimits(now, drained)
	s.noteProgress(now)
	return drained
}

// drain sends what it can of a lane. It reports whether the next lane may send.
func (s *sender) drain(l *lane, now time.Time) (yield bool) {
	if l.halted {
		yield = s.resolve(l, now)
	}
	if !l.halted {
		yield = s.stream(l, now)
	}
	s.retire(l, now)
	if l.readErr != nil {
		s.env.Log.Warn("cannot read the buffer; trying again", "error", l.readErr)
		s.alarm.Set(now.Add(time.Second))
	}
	return yield
}

// restore sends retained values again, once the backlog up to their lane is on its way with any newer ones.
func (s *sender) restore(id buffer.Lane, now time.Time) (yield bool) {
	from := s.env.restorer.sources[id]
	if from == nil || slices.ContainsFunc(s.lanes[:id+1], func(l *lane) bool { return !l.atEnd || l.halted || l.next < l.entries.End() }) {
		return true
	}
	s.firstPump = cmp.Or(s.firstPump, now)
	if replayed := s.firstPump.Add(s.window.Timeout(0)); id == buffer.Normal && s.commands != nil && now.Before(replayed) {
		s.alarm.Set(replayed) // the broker may have a newer value of a topic that also comes down
		return true
	}
	if s.restoring[id] == nil {
		s.restoring[id] = newLane(from, s.config.Routes)
	}
	yield = s.drain(s.restoring[id], now)
	if !slices.ContainsFunc(s.restoring[:], func(l *lane) bool { return l == nil || !l.atEnd || l.entries.Len() > 0 }) {
		s.env.restorer.finish()
	}
	return yield
}

// noteProgress notices that the backlog has arrived, or that the gateway has fallen behind while connected.
func (s *sender) noteProgress(now time.Time) {
	switch l := s.lanes[buffer.Normal]; {
	case !s.caughtUp && s.lanes[buffer.Priority].caughtUp() && l.caughtUp():
		s.caughtUp = true
	case s.caughtUp && l.entries.Len() > 0 && s.env.Clock.Age(l.entries.Front().Received) > behindAfter+s.config.BatchDelay:
		s.caughtUp, l.sawEnd = false, false
	default:
		return
	}
	s.alarm.Set(now) // for the status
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

// verdict is what becomes of an entry whose turn has come.
type verdict uint8

const (
	sendIt verdict = iota
	passIt         // it is in flight, or settled
	expireIt
	omitIt
	divertIt
	waitForQueue
)

func (s *sender) decide(l *lane, e *entry) verdict {
	switch {
	case e.state != unsent:
		return passIt
	case l.kind == restored && s.isReplaced(e):
		return omitIt
	case s.encoder.isExpired(e):
		return expireIt
	case l.kind == released && s.policy.SeemsTooLarge(e.summary()):
		return divertIt
	case l.kind == released:
		return sendIt
	}
	switch action := s.policy.Admit(e.summary()); {
	case action == aside.Divert:
		return divertIt
	case action == aside.Wait, len(l.diverting) > 0 && l.diverting[e.Topic] > 0:
		return waitForQueue
	}
	return sendIt
}

// isReplaced reports whether a value that is to be restored has a successor, here or upstream.
func (s *sender) isReplaced(e *entry) bool {
	return s.env.restorer.replaced[e.Topic] || s.policy.Holds(e.Topic) || s.encoder.isExpired(e) ||
		s.commands != nil && e.route != nil && s.commands.Holds(e.route.UpstreamName(e.Topic))
}

// settle carries out a verdict that sends nothing.
func (s *sender) settle(l *lane, e *entry, v verdict) {
	switch v {
	case expireIt:
		e.state = expired
	case omitIt:
		e.state = needless
	case divertIt:
		s.env.restorer.noteSent(e)
		l.divert(e, e.refusal)
	}
}

// stream sends a lane in order. It reports whether the next lane may send.
func (s *sender) stream(l *lane, now time.Time) (yield bool) {
	for budget := maxBurst; budget > 0 && !l.halted; budget-- {
		e := l.load(l.next)
		if e == nil {
			if l.bytes >= maxLaneBytes && l.entries.Front().state >= accepted && !l.stuck {
				break // retiring makes room
			}
			return true
		}
		switch v := s.decide(l, e); {
		case v == waitForQueue:
			return true
		case v == divertIt && l.kind == released:
			l.halted = true
			continue
		case v != sendIt:
			s.settle(l, e, v)
			l.next++
			continue
		case !s.hasRoom(e, now):
			return false
		case s.holds(l, now), s.waitsToRetain(l, now):
			return true
		}
		count := 1
		if s.encoder.batches(l.entries.At(l.next)) {
			count = s.gather(l, now)
			s.noteBatch(l, l.entries.At(l.next), count)
		}
		refusal := s.send(origin{lane: l, entry: l.next}, count, now)
		switch e := l.entries.At(l.next); {
		case refusal == nil:
		case l.kind == released || e.folded > 0:
			e.state, e.refusal, l.halted = unsent, refusal, true
		default:
			l.divert(e, refusal)
		}
		l.next, budget = l.next+1, budget-(count-1)
	}
	s.alarm.Set(now) // there is more to do at once
	return false
}

// send publishes up to count entries of a lane, which become one.
func (s *sender) send(from origin, count int, now time.Time) *aside.Refusal {
	l := from.lane
	m, count := s.encoder.encode(l.run(from.entry, count))
	if l.kind != restored {
		for i, entries := 0, l.run(from.entry, count); i < count; i++ {
			s.env.restorer.noteSent(&entries[i])
		}
	}
	if count > 1 {
		from.content = l.fold(from.entry, count)
		s.memory.compression = float64(from.content) / float64(s.link.PacketSize(m))
	}
	e := l.entries.At(from.entry)
	e.state, e.refusal = inFlight, nil
	return refusalOf(s.publish(m, from, now))
}

// publish is the one way up. It returns a refusal, and sends nothing, if the broker is sure to refuse m.
func (s *sender) publish(m *message.Message, from origin, now time.Time) *link.Refusal {
	changed := mend(m)
	if changed && !s.mended {
		s.mended = true
		s.env.Log.Warn("changed a message's properties, since a broker may close the connection on them", "topic", m.Topic)
	}
	size := s.link.PacketSize(m)
	if refusal := vet(m, size, &s.limits); refusal != nil {
		return refusal
	}
	if s.commands != nil {
		from.outgoing = s.commands.Sending(m)
	}
	if m.Retain {
		s.memory.retained.Retained(m.Topic, now)
	}
	id, err := s.link.Publish(m)
	if err == nil { // otherwise the link is down, and the session is about to find out
		s.window.Add(id, from, size, now)
	}
	if from.alone {
		s.link.Ping() // its answer tells a broker that ignores the message from a dead link
	}
	return nil
}

func (s *sender) takeAcks(now time.Time) {
	s.acks = s.link.Acks(s.acks)
	if len(s.acks) == 0 {
		return
	}
	for _, ack := range s.acks {
		p, ok := s.window.Remove(ack.ID, now)
		switch {
		case !ok:
		case p.Of.lane != nil:
			s.entryAnswered(p, ack.Refusal, now)
		case p.Of.retry:
			s.noteAnswer(p.Of, &s.retrier.tried, ack.Refusal)
			s.retrier.answered(refusalOf(ack.Refusal), now)
		case p.Of.direct != nil:
			p.Of.direct.answered(ack.Refusal)
		default:
			s.statusAnswered(ack.Refusal)
		}
	}
	s.env.rtt.Store(int64(s.window.SmoothRTT))
	for _, l := range [...]*lane{s.lanes[0], s.lanes[1], s.retrier.lane, s.restoring[0], s.restoring[1]} {
		if l != nil {
			s.retire(l, now)
		}
	}
}

func (s *sender) noteAnswer(from origin, e *entry, refusal *link.Refusal) {
	if from.outgoing != nil {
		s.commands.Answered(from.outgoing, refusal == nil, &e.Record)
	}
	if refusal == nil {
		// An outage's own event is no sign that the link does any good.
		s.delivered = s.delivered || !e.Own
		s.accepted()
	}
}

func (s *sender) entryAnswered(p publish, refusal *link.Refusal, now time.Time) {
	l := p.Of.lane
	e := l.entries.At(p.Of.entry)
	s.noteAnswer(p.Of, e, refusal)
	if refusal == nil {
		e.state = accepted
		s.memory.batches.accepted(p)
		if e.folded == 0 {
			s.policy.Accepted(e.summary())
		}
	} else {
		e.state, e.refusal, l.halted = unsent, refusalOf(refusal), true
		if p.Of.content > 0 && passing(refusal) {
			s.window.BackDown(now)
		} else if refusal.Code != link.NotAuthorized {
			s.memory.batches.shrink(p, now)
		}
	}
	if p.Of.single {
		s.headAnswered(l, e.refusal, now)
	}
}

// retire removes the settled entries at the front of a lane from its source.
func (s *sender) retire(l *lane, now time.Time) {
	before := l.retired
	var delivered, stale int64
	var from, to clock.Stamp
	l.stuck = false
	for l.entries.Len() > 0 && l.entries.Front().state >= accepted {
		switch e := l.entries.Front(); e.state {
		case accepted:
			delivered += int64(max(e.folded, 1))
		case expired:
			stale, from, to = stale+1, cmp.Or(from, e.Received), e.Received
		case diverted:
			news := e.refusal != nil && (e.overtaken || !s.policy.Holds(e.Topic))
			l.stuck = s.setAside(e, now) != nil
			if news && !l.stuck {
				s.reportRefusal(e, now)
			}
		}
		if l.stuck {
			s.alarm.Set(now.Add(s.env.timing.resendGap))
			break
		}
		l.pop()
	}
	if l.retired != before {
		l.remove(l.retired)
		s.env.forwarded.Add(delivered)
	}
	if stale > 0 {
		s.env.Store.NoteDropped("expired", stale, from, to)
	}
}

// watchWindow returns an error once the oldest publish is overdue, and otherwise sets the alarm for that.
func (s *sender) watchWindow(now time.Time) error {
	s.env.inFlight.Store(int64(s.window.Count))
	if now.Before(s.window.NextSend) {
		s.alarm.Set(s.window.NextSend)
	}
	if s.window.Count == 0 {
		s.link.SetPingTimeout(3 * s.window.Timeout(0)) // a modem that sleeps is slow to wake
		return nil
	}
	s.link.SetPingTimeout(3 * s.window.Timeout(s.window.Sent()[0].Size))
	deadline, ignored := s.window.Deadline(s.link.Heard(), s.sendingAlone())
	if !now.Before(deadline) && !ignored {
		deadline, _ = s.window.Deadline(s.link.Progress(), false)
	}
	switch {
	case now.Before(deadline):
		s.alarm.Set(deadline)
		return nil
	case ignored:
		return errIgnored
	}
	return link.ErrSilent
}

// noteLimits warns when a limit of the broker's, and not the link, has been setting the pace.
func (s *sender) noteLimits(now time.Time, drained bool) {
	windowFull := s.window.Count >= s.limits.InFlight && s.limits.InFlight < window.MaxCount
	switch {
	case drained:
		if !s.limitedAt.IsZero() {
			s.env.warnings.Clear(status.WindowLimited, status.RateLimited)
		}
		s.limitedAt = time.Time{}
	case !windowFull && !now.Before(s.window.NextSend):
	case s.limitedAt.IsZero():
		s.limitedAt = now
	case now.Sub(s.limitedAt) < s.env.timing.limitedAfter:
	case windowFull:
		s.limitedAt = now
		s.env.warnings.Raise(status.WindowLimited, `the backlog drains at about %.0f publishes a second, because only %d may be in flight; raise the broker's Receive Maximum (Mosquitto: max_inflight_messages), or set format = "batch"`,
			float64(s.limits.InFlight)/s.window.SmoothRTT.Seconds(), s.limits.InFlight)
	default:
		s.limitedAt = now
		s.env.warnings.Raise(status.RateLimited, `the backlog drains at the limit of %g publishes a second; format = "batch" carries many messages in each`, s.limits.Rate)
	}
}
