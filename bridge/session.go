package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// carryOver is what one session tells the next.
type carryOver struct {
	publisher   publisherMemory
	sender      *senderMemory
	statusPause *status.Pause
	subscriber  *command.Subscriber
	// subscribeFirst holds the backlog until SUBACK, since the last connection may have ended over either.
	subscribeFirst bool
}

func newCarryOver(env *environment, config Config) *carryOver {
	filters := config.Routes.Subscriptions()
	if config.Private {
		filters = slices.Concat([]string{PrivateTopic(config.Gateway)}, filters)
	}
	return &carryOver{
		sender:      newSenderMemory(env),
		statusPause: status.NewPause(env.timing.firstOmission),
		subscriber:  command.NewSubscriber(filters, command.Timing{FirstRetry: 4 * env.timing.firstOmission, Patience: env.timing.stable, Quiet: env.timing.replayQuiet}, env.warnings),
	}
}

// sessionEvents tell the uplink what a session has seen.
type sessionEvents struct {
	up             func() // the broker has answered a first publish
	statusAccepted func()
	askedPrivate   func()
}

// session is the traffic of one connection. One goroutine does all the sending and all the accounting.
type session struct {
	env     *environment
	carried *carryOver
	events  sessionEvents
	conn    *dial.Conn
	started time.Time
	alarm   *alarm.Alarm

	out      *publisher
	sender   *sender
	reporter *reporter
	commands *command.Receiver // nil on a detour

	up            bool
	withoutStatus time.Duration // if set, the connection has no will, and ends this long after sendingFrom
	sendingFrom   time.Time     // when nothing held the backlog any more
	subscribed    chan struct{} // nil until SUBSCRIBE is sent, and closed once it is answered
	replayed      bool          // all that the broker held has come down; for reading after finish
	direct        *direct       // awaits room in the window
	end           context.CancelCauseFunc
	workers       sync.WaitGroup
}

func newSession(env *environment, config Config, carried *carryOver, conn *dial.Conn, commands *command.Receiver, identity report.Status, inOutage bool, events sessionEvents) *session {
	s := &session{env: env, carried: carried, events: events, conn: conn, commands: commands, started: time.Now(), alarm: alarm.New()}
	s.withoutStatus, s.sendingFrom = carried.statusPause.Left(commands != nil), s.started
	s.out = newPublisher(env, config.Limits, conn, s.alarm, &carried.publisher, s.markUp)
	s.sender = newSender(env, config, carried.sender, s.out, inOutage)
	if config.Routes.Echoes() {
		// Each echo that is expected must come, or a later command would be taken for it.
		s.out.commands, carried.subscribeFirst = commands, true
	}
	if commands != nil {
		commands.Start(conn.Link)
	}
	s.reporter = &reporter{
		env: env, out: s.out, identity: identity, heard: s.statusAnswered,
		schedule: status.NewSchedule(s.started, env.timing.statusGap, env.timing.statusRepeat, conn.KeepAlive, identity.Connection > 1),
	}
	if config.Metered {
		s.reporter.schedule.Meter()
	}
	return s
}

func (s *session) omitsStatus() bool { return s.withoutStatus > 0 }

// spendsPause reports whether the status's pause runs. It waits while the backlog does, and for a detour's end.
func (s *session) spendsPause() bool {
	return s.omitsStatus() && !s.carried.subscribeFirst && s.commands != nil
}

// run returns why the session ended. The caller closes the link, and then calls finish.
func (s *session) run(parent context.Context) error {
	ctx, end := context.WithCancelCause(parent)
	s.end = end
	const headroom = 1024 // for a topic and the packet's header
	out := &outbox{publishes: make(chan *direct), closed: make(chan struct{}), maxPayload: max(s.out.limits.PacketSize-headroom, 0)}
	s.env.outbox.Store(out)
	err := s.forward(ctx, out.publishes)
	s.env.outbox.Store(nil)
	defer close(out.closed)
	if s.spendsPause() {
		worked := time.Since(s.sendingFrom)
		if !errors.Is(err, errRedial) {
			worked = max(s.conn.Heard().Sub(s.sendingFrom), 0)
		}
		s.carried.statusPause.Spend(worked)
	}
	_, broken := errors.AsType[*dial.Failure](err)
	if errors.Is(err, errRedial) || parent.Err() != nil && !broken {
		s.sayGoodbye(parent.Err() != nil && !errors.Is(context.Cause(parent), errRedial))
	}
	end(err)
	return err
}

// finish takes the last acknowledgements from a link that is closed.
func (s *session) finish() {
	s.workers.Wait()
	s.alarm.Stop()
	s.sender.takeAcks(time.Now())
	s.env.Store.Disconnected()
	s.env.inFlight.Store(0)
	s.env.warnings.Clear(status.WindowLimited, status.RateLimited)
}

func (s *session) forward(ctx context.Context, directs <-chan *direct) error {
	for {
		now := time.Now()
		answered := s.sender.takeAcks(now)
		s.out.window.NoteStall(now, s.alarm.At)
		// A wait for an answer is not cut short, since its end shows what else the broker refuses.
		if s.pauseIsOver(now) && (answered || s.out.window.Count == 0) {
			return errRedial // to try the status again
		}
		s.conn.Hold()
		appended := s.send(ctx, now)
		s.conn.Release()
		if err := s.out.watch(now); err != nil {
			return err
		}
		var subscribed <-chan struct{}
		if s.carried.subscribeFirst {
			subscribed = s.subscribed
		}
		wanted := directs
		if s.direct != nil {
			wanted = nil
		}
		select {
		case s.direct = <-wanted:
		case <-appended:
			s.sender.restUntil = s.sender.lastBurst.Add(burstGap)
		case <-s.conn.Acked():
		case <-s.env.healthChanged:
			s.reporter.schedule.Stale = true
		case <-subscribed:
			s.carried.subscribeFirst, s.sendingFrom = false, time.Now()
		case <-s.alarm.C:
			s.out.window.NoteStall(time.Now(), s.alarm.At)
			s.alarm.Rang()
		case <-s.conn.Done():
			return s.conn.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// pauseIsOver reports whether the connection has gone without the status for long enough, and otherwise sets the alarm for that.
func (s *session) pauseIsOver(now time.Time) bool {
	if !s.spendsPause() {
		return false
	}
	end := s.sendingFrom.Add(s.withoutStatus)
	if now.Before(end) {
		s.alarm.Set(end)
	}
	return !now.Before(end)
}

// send publishes all that is due. It returns the buffer's signal, if new records would be welcome.
func (s *session) send(ctx context.Context, now time.Time) (appended <-chan struct{}) {
	if !s.omitsStatus() && !s.out.sendingAlone() && (s.up || s.reporter.schedule.State == "") {
		s.reporter.publishIfDue(s.sender.caughtUp, now)
	}
	if !s.omitsStatus() && !s.up {
		return nil // the first status proves the link, and lets the outage's event go before the backlog
	}
	if s.subscribed == nil {
		s.subscribe(ctx)
	}
	if s.direct != nil && !s.out.sendingAlone() && s.out.window.WithinLimits(now) {
		s.sendDirect(now)
	}
	if s.carried.subscribeFirst {
		return nil
	}
	welcome := s.sender.pump(now)
	if !welcome {
		return nil
	}
	return s.env.Store.Appended()
}

func (s *session) sendDirect(now time.Time) {
	d := s.direct
	s.direct, d.Retain = nil, d.Retain && !s.out.limits.NoRetain
	refusal := s.out.publish(&d.Message, nil, origin{owner: d}, now)
	if refusal != nil {
		d.answered(publish{}, refusal, now)
	}
}

func (s *session) subscribe(ctx context.Context) {
	s.subscribed = make(chan struct{})
	if s.commands == nil {
		close(s.subscribed)
		return
	}
	timeout := 2 * s.out.window.Timeout(0)
	s.workers.Go(func() {
		s.carried.subscriber.Run(ctx, s.commands, timeout, command.Progress{
			Private:    s.events.askedPrivate,
			All:        func() { close(s.subscribed) },
			Unanswered: func() { s.end(errRedial) },
			Replayed: func() {
				s.replayed = true
				s.env.warnings.Clear(status.CommandsStalled)
			},
		})
	})
}

func (s *session) statusAnswered(accepted bool) {
	s.markUp()
	s.carried.statusPause.Clear()
	if accepted {
		s.events.statusAccepted()
	}
}

// markUp is called for each sign that the session works.
func (s *session) markUp() {
	if !s.up {
		s.up = true
		s.events.up()
		if s.omitsStatus() {
			warnStatusRefused(s.env.warnings, s.reporter.identity.Gateway, onlyWithout)
		}
	}
}

// sayGoodbye waits for the answers to what is in flight, so that it is not sent twice. It is
// quick even if the link is dead. The will is dropped only once `stopped` has
// replaced it: a reconnection by choice may fail, and must not leave `online` standing.
func (s *session) sayGoodbye(stopping bool) {
	limit, window := s.env.timing.goodbye, s.out.window
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	unsaid := stopping && !s.omitsStatus()
	for s.conn.Err() == nil && ctx.Err() == nil {
		now := time.Now()
		s.sender.takeAcks(now)
		if unsaid && s.reporter.mayPublish(now) {
			s.reporter.publish(now, report.GatewayStopped, s.env.Health())
			unsaid = false
		}
		if !unsaid && window.Count == 0 {
			break
		}
		select {
		case <-s.conn.Acked():
		case <-time.After(max(window.NextSend.Sub(now), 10*time.Millisecond)):
		}
	}
	if s.commands != nil {
		s.commands.Finish(ctx)
	}
	last, cancel := context.WithTimeout(context.Background(), limit/10+min(window.MinRTT, limit/5))
	defer cancel()
	if stopping && !unsaid {
		s.conn.Disconnect(last)
	} else {
		_ = s.conn.Flush(last) // the commands' acknowledgements; without them they come again
	}
}
