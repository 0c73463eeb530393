package bridge

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/bridge/window"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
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

// origin says what a publish in flight carries.
type origin struct {
	lane    *lane // nil for a status
	entry   uint64
	content int // of a batch, before compression
	role    role
}

type publish = window.Publish[origin]

// senderMemory is what one connection's sender tells the next.
type senderMemory struct {
	window        window.Memory
	batches       batchLimit
	compression   float64      // of the last batch
	isolations    [2]isolation // by lane
	clockDeadline time.Time
}

// sender drains the buffer's lanes into one connection. It reads them afresh from their
// first unacknowledged record, so nothing that is only in its memory matters.
type sender struct {
	env     *environment
	config  Config
	memory  *senderMemory
	link    *link.Link
	alarm   *alarm.Alarm
	started time.Time
	limits  Limits
	encoder encoder
	lanes   [2]*lane // in the order in which they drain
	window  *window.Window[origin]
	acks    []link.Ack

	statusAnswered func(*link.Refusal)
	accepted       func()

	caughtUp     bool
	delivered    bool // the broker has accepted a device's message
	deadLettered bool

	lastBurst, restUntil, limitedAt time.Time
}

func newSender(env *environment, config Config, memory *senderMemory, l *link.Link, a *alarm.Alarm, started time.Time) *sender {
	s := &sender{env: env, config: config, memory: memory, link: l, alarm: a, started: started, limits: config.Limits}
	s.limits.InFlight = min(cmp.Or(s.limits.InFlight, window.MaxCount), l.ReceiveMaximum, window.MaxCount)
	s.limits.PacketSize = min(cmp.Or(s.limits.PacketSize, link.MaxPacketSize), l.MaxPacketSize)
	s.limits.NoRetain = s.limits.NoRetain || !l.Retain
	s.encoder = encoder{config: config, clock: env.Clock, limits: s.limits, link: l}
	s.window = window.New[origin](window.Options{
		InFlight: s.limits.InFlight, Rate: s.limits.Rate, BytesPerSecond: s.limits.bytesPerSecond,
		FirstTimeout: env.timing.dial, LeastTimeout: env.timing.silence,
	}, &memory.window)
	for _, id := range []buffer.Lane{buffer.Priority, buffer.Normal} {
		s.lanes[id] = newLane(id, env.Store, config.Routes, &memory.isolations[id])
	}
	waiting := env.Store.Stats().Waiting
	s.caughtUp = waiting[buffer.Priority]+waiting[buffer.Normal] == 0
	return s
}

// sendingAlone reports whether a message in isolation is in flight. Nothing may join it.
func (s *sender) sendingAlone() bool {
	return s.window.Count > 0 && s.window.Sent()[0].Of.role != routine
}

// pump sends what the window allows. It reports whether new records would be welcome.
func (s *sender) pump(now time.Time) (drained bool) {
	s.holdForClock(now)
	if now.Before(s.restUntil) {
		s.alarm.Set(s.restUntil)
		return false
	}
	before := s.window.Count
	for _, l := range s.lanes {
		if s.sendingAlone() {
			return false
		}
		if l.isolating {
			drained = s.isolate(l, now)
		}
		if !l.isolating {
			drained = s.stream(l, now)
		}
		s.retire(l)
		if l.readErr != nil {
			s.env.Log.Warn("cannot read the buffer; trying again", "error", l.readErr)
			s.alarm.Set(now.Add(time.Second))
		}
		if !drained {
			break
		}
	}
	if s.window.Count != before {
		s.lastBurst = now
	}
	s.noteLimits(now, drained)
	s.noteProgress(now)
	return drained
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

// stream sends a lane in order, and reports whether it has nothing more to send now.
func (s *sender) stream(l *lane, now time.Time) (drained bool) {
	for budget := maxBurst; budget > 0; budget-- {
		e := l.load(l.next)
		if e == nil {
			if l.bytes >= maxLaneBytes && s.window.Count == 0 {
				break // all of it expired
			}
			return l.bytes < maxLaneBytes
		}
		if e.state == unsent && s.encoder.isExpired(e) {
			e.state = expired
		}
		if e.state != unsent {
			l.next++
			continue
		}
		if !s.window.HasRoom(now) {
			return false
		}
		count := 1
		if s.encoder.batches(e) {
			count = s.gather(l, now)
		}
		if count == 0 {
			return true
		}
		refusal := s.send(l, l.next, count, routine, now)
		if refusal != nil {
			l.mark(l.next, unsent, refusal)
			l.isolating = true
			break
		}
		l.next, budget = l.next+1, budget-(count-1)
	}
	s.alarm.Set(now) // there is more to do at once
	return false
}

// send publishes up to count entries, which become one.
func (s *sender) send(l *lane, first uint64, count int, r role, now time.Time) *link.Refusal {
	m, count := s.encoder.encode(l.run(first, count))
	from := origin{lane: l, entry: first, role: r}
	if count > 1 {
		from.content = l.fold(first, count)
		s.memory.compression = float64(from.content) / float64(s.link.PacketSize(m))
	}
	l.mark(first, inFlight, nil)
	return s.publish(m, from, now)
}

// publish returns a refusal, and sends nothing, if the broker's stated limits rule m out.
func (s *sender) publish(m *message.Message, from origin, now time.Time) *link.Refusal {
	size := s.link.PacketSize(m)
	if refusal := s.encoder.overLimit(m, size); refusal != nil {
		return refusal
	}
	id, err := s.link.Publish(m)
	if err == nil { // otherwise the link is down, and the session is about to find out
		s.window.Add(id, from, size, now)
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
		switch l := p.Of.lane; {
		case !ok:
		case l == nil:
			s.statusAnswered(ack.Refusal)
		case ack.Refusal != nil:
			l.mark(p.Of.entry, unsent, ack.Refusal)
			l.isolating = true
			if p.Of.content > 0 && passing(ack.Refusal) {
				s.window.BackDown(now)
			} else if ack.Refusal.Code != link.NotAuthorized {
				s.memory.batches.shrink(p, now)
			}
			s.noteAnswer(p.Of, ack.Refusal, now)
		default:
			l.mark(p.Of.entry, accepted, nil)
			s.memory.batches.accepted(p)
			// An outage's own event is no sign that the link does any good.
			s.delivered = s.delivered || !l.at(p.Of.entry).Own
			s.accepted()
			s.noteAnswer(p.Of, nil, now)
		}
	}
	s.env.rtt.Store(int64(s.window.SmoothRTT))
	for _, l := range s.lanes {
		s.retire(l)
	}
}

func (s *sender) retire(l *lane) { s.env.forwarded.Add(l.retire()) }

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
	switch deadline, ignored := s.window.Deadline(s.link.Heard(), s.sendingAlone()); {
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
