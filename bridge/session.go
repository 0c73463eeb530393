package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// carryOver is what one session tells the next.
type carryOver struct {
	sender     *senderMemory
	status     request
	subscriber *command.Subscriber
	// subscribeFirst holds the backlog until SUBACK, since the last connection may have ended over either.
	subscribeFirst bool
}

func newCarryOver(env *environment, config Config) *carryOver {
	filters := config.Routes.Subscriptions()
	if config.Private {
		filters = slices.Concat([]string{PrivateTopic(config.Gateway)}, filters)
	}
	return &carryOver{
		sender:     newSenderMemory(env),
		status:     request{pause: backoff.Backoff{First: env.timing.firstOmission, Max: 10 * time.Minute}},
		subscriber: command.NewSubscriber(filters, 4*env.timing.firstOmission, env.warnings),
	}
}

// sessionEvents tell the uplink what a session has seen.
type sessionEvents struct {
	up             func() // the broker has answered a first publish
	statusAccepted func()
}

// session is the traffic of one connection. One goroutine does all the sending and all the accounting.
type session struct {
	env     *environment
	config  Config
	carried *carryOver
	events  sessionEvents
	link    *link.Link
	started time.Time
	alarm   *alarm.Alarm

	sender   *sender
	reporter reporter
	commands *command.Receiver

	up         bool
	subscribed chan struct{} // nil until SUBSCRIBE is sent, and closed once it is answered
	direct     *direct       // awaits room in the window
	workers    sync.WaitGroup
}

func newSession(env *environment, config Config, carried *carryOver, l *link.Link, commands *command.Receiver, identity report.Status, inOutage bool, events sessionEvents) *session {
	s := &session{env: env, config: config, carried: carried, events: events, link: l, commands: commands, started: time.Now(), alarm: alarm.New()}
	s.sender = newSender(env, config, carried.sender, l, s.alarm, s.started)
	s.sender.statusAnswered, s.sender.accepted = s.statusAnswered, s.markUp
	s.sender.caughtUp = s.sender.caughtUp && !inOutage
	if config.Routes.Echoes() {
		// Each echo that is expected must come, or a later command would be taken for it.
		s.sender.commands, carried.subscribeFirst = commands, true
	}
	commands.Start(l)
	s.reporter = reporter{
		sender: s.sender, deps: env.Deps, warnings: env.warnings, identity: identity,
		schedule: status.NewSchedule(s.started, env.timing.statusGap, env.timing.statusRepeat, l.KeepAlive, identity.Connection > 1),
	}
	if config.Metered {
		s.reporter.schedule.Meter()
	}
	return s
}

// run returns why the session ended. The caller closes the link, and then calls finish.
func (s *session) run(parent context.Context) error {
	ctx, end := context.WithCancelCause(parent)
	const headroom = 1024 // for a topic and the packet's header
	out := &outbox{publishes: make(chan *direct), closed: make(chan struct{}), maxPayload: max(s.sender.limits.PacketSize-headroom, 0)}
	s.env.outbox.Store(out)
	err := s.forward(ctx, out.publishes)
	s.env.outbox.Store(nil)
	defer close(out.closed)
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
		s.sender.takeAcks(now)
		s.sender.window.NoteStall(now, s.alarm.At)
		if r := &s.carried.status; r.omitted(s.started) {
			if !now.Before(r.until) {
				return errRedial // to try it again
			}
			s.alarm.Set(r.until)
		}
		s.link.Hold()
		appended := s.send(ctx, now)
		s.link.Release()
		if err := s.sender.watchWindow(now); err != nil {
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
		case <-s.link.Acked():
		case <-s.env.healthChanged:
			s.reporter.schedule.Stale = true
		case <-subscribed:
			s.carried.subscribeFirst = false
		case <-s.alarm.C:
			s.sender.window.NoteStall(time.Now(), s.alarm.At)
			s.alarm.Rang()
		case <-s.link.Done():
			return s.link.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// send publishes all that is due. It returns the buffer's signal, if new records would be welcome.
func (s *session) send(ctx context.Context, now time.Time) (appended <-chan struct{}) {
	withStatus := !s.carried.status.omitted(s.started)
	if withStatus && !s.sender.sendingAlone() && (s.up || s.reporter.schedule.State == "") {
		s.reporter.publishIfDue(now)
	}
	if withStatus && !s.up {
		return nil // the first status proves the link, and lets the outage's event go before the backlog
	}
	if s.subscribed == nil {
		s.subscribe(ctx)
	}
	if s.direct != nil && !s.sender.sendingAlone() && s.sender.window.WithinLimits(now) {
		s.sendDirect(now)
	}
	if s.carried.subscribeFirst {
		return nil
	}
	drained := s.sender.pump(now)
	if !drained {
		return nil
	}
	return s.env.Store.Appended()
}

func (s *session) sendDirect(now time.Time) {
	d := s.direct
	s.direct, d.Retain = nil, d.Retain && !s.sender.limits.NoRetain
	refusal := s.sender.publish(&d.Message, origin{direct: d}, now)
	if refusal != nil {
		d.answered(refusal)
	}
}

func (s *session) subscribe(ctx context.Context) {
	s.subscribed = make(chan struct{})
	timeout := 2 * s.sender.window.Timeout(0)
	s.workers.Go(func() {
		s.carried.subscriber.Run(ctx, s.commands, timeout, command.Progress{
			Private: func() {
				if s.env.Connected != nil {
					s.env.Connected(s.link.SessionPresent)
				}
			},
			All: func() { close(s.subscribed) },
		})
	})
}

func (s *session) statusAnswered(refusal *link.Refusal) {
	s.markUp()
	s.carried.status.clear()
	s.reporter.answered(refusal)
	if refusal == nil {
		s.events.statusAccepted()
	}
}

// markUp is called for each sign that the session works.
func (s *session) markUp() {
	if !s.up {
		s.up = true
		s.events.up()
		if s.carried.status.omitted(s.started) {
			s.reporter.warnRefused("it closes the connection")
		}
	}
}

// sayGoodbye waits for the answers to what is in flight, so that it is not sent twice. It is
// quick even if the link is dead. The will is dropped only once `stopped` has
// replaced it: a reconnection by choice may fail, and must not leave `online` standing.
func (s *session) sayGoodbye(stopping bool) {
	limit, window := s.env.timing.goodbye, s.sender.window
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	unsaid := stopping && !s.carried.status.omitted(s.started)
	for s.link.Err() == nil && ctx.Err() == nil {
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
		case <-s.link.Acked():
		case <-time.After(max(window.NextSend.Sub(now), 10*time.Millisecond)):
		}
	}
	s.commands.Finish(ctx)
	last, cancel := context.WithTimeout(context.Background(), limit/10+min(window.MinRTT, limit/5))
	defer cancel()
	if stopping && !unsaid {
		s.link.Disconnect(last)
	} else {
		_ = s.link.Flush(last) // the commands' acknowledgements; without them they come again
	}
}
