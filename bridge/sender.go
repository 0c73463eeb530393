package bridge

import (
	"cmp"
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
	retryRequests  uint64
	refusalReports *rate.Limiter
}

func newSenderMemory(env *environment) *senderMemory {
	m := &senderMemory{
		batches: batchLimit{hold: backoff.Backoff{First: 2 * env.timing.firstOmission, Max: time.Hour}},
		backlog: [2]*source{backlogSource(env.Store, buffer.Priority), backlogSource(env.Store, buffer.Normal)},
		policy:  aside.New(env.timing.aside), retryRequests: env.Store.RetryRequests(),
		refusalReports: rate.NewLimiter(rate.Every(time.Minute), 100),
	}
	m.loadQueues(env.Store)
	return m
}

func (m *senderMemory) loadQueues(store *buffer.Store) {
	for _, q := range store.AsideQueues() {
		m.policy.Load(q.Name, q.Device)
	}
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

	// A try that must go alone asks, in each turn, that the lanes let the window empty. Steady traffic would never leave it so.
	reserving, reserved bool // in this turn, and in the last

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
	s.reserved, s.reserving = s.reserving, false
	drained = s.drain(s.lanes[buffer.Priority], now) && s.restore(buffer.Priority, now)
	// A long release gets what live traffic leaves, and tries that go alone take turns with the backlog.
	if s.caughtUp && s.retrier.lane != nil || s.retrier.wentAlone {
		s.retrier.wentAlone = false
		drained = drained && s.drain(s.lanes[buffer.Normal], now) && s.retrier.run(now)
	} else {
		drained = drained && s.retrier.run(now) && s.drain(s.lanes[buffer.Normal], now)
	}
	drained = drained && s.restore(buffer.Normal, now)
	if s.window.Count != before {
		s.lastBurst = now
	}
	if s.reserved && !s.reserving {
		s.alarm.Set(now) // for the lanes that waited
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
