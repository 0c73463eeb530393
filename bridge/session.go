package bridge

import (
	"context"
	"errors"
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
	sender            senderMemory
	status, subscribe request
	// subscribeFirst holds the backlog until SUBACK, since the last connection may have ended over either.
	subscribeFirst bool
}

func newCarryOver(config Config, t timing) *carryOver {
	c := &carryOver{
		status:    request{pause: backoff.Backoff{First: t.firstOmission, Max: 10 * time.Minute}},
		subscribe: request{pause: backoff.Backoff{First: 4 * t.firstOmission, Max: time.Hour}},
	}
	c.sender.batches.hold = backoff.Backoff{First: 2 * t.firstOmission, Max: time.Hour}
	for lane := range c.sender.isolations {
		c.sender.isolations[lane].pause = backoff.Backoff{First: t.resendGap, Max: config.MaxBackoff}
	}
	return c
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
	workers    sync.WaitGroup
}

func newSession(env *environment, config Config, carried *carryOver, l *link.Link, commands *command.Receiver, identity report.Status, inOutage bool, events sessionEvents) *session {
	s := &session{env: env, config: config, carried: carried, events: events, link: l, commands: commands, started: time.Now(), alarm: alarm.New()}
	s.sender = newSender(env, config, &carried.sender, l, s.alarm, s.started)
	s.sender.statusAnswered, s.sender.accepted = s.statusAnswered, s.markUp
	s.sender.caughtUp = s.sender.caughtUp && !inOutage
	s.reporter = reporter{
		sender: s.sender, deps: env.Deps, warnings: env.warnings, identity: identity,
		schedule: status.NewSchedule(s.started, env.timing.statusGap, env.timing.statusRepeat, l.KeepAlive, identity.Connection > 1),
	}
	return s
}

// run returns why the session ended. The caller closes the link, and then calls finish.
func (s *session) run(parent context.Context) error {
	ctx, end := context.WithCancelCause(parent)
	s.workers.Go(func() { s.commands.Acknowledge(func() { end(errRedial) }) })
	err := s.forward(ctx)
	_, broken := errors.AsType[*dial.Failure](err)
	if errors.Is(err, errRedial) || parent.Err() != nil && !broken {
		s.sayGoodbye(parent.Err() != nil && !errors.Is(context.Cause(parent), errRedial))
	}
	end(err)
	s.commands.Close()
	return err
}

// finish takes the last acknowledgements from a link that is closed.
func (s *session) finish() {
	s.workers.Wait()
	if s.subscribed != nil && !s.subscribing() && !s.carried.subscribe.omitted(s.started) {
		s.carried.subscribe.clear()
	}
	s.alarm.Stop()
	s.sender.takeAcks(time.Now())
	s.env.inFlight.Store(0)
	s.env.warnings.Clear(status.WindowLimited, status.RateLimited)
}

func (s *session) forward(ctx context.Context) error {
	for {
		now := time.Now()
		s.sender.takeAcks(now)
		s.sender.window.NoteStall(now, s.alarm.At)
		for _, r := range []*request{&s.carried.status, &s.carried.subscribe} {
			if r.omitted(s.started) {
				if !now.Before(r.until) {
					return errRedial // to try it again
				}
				s.alarm.Set(r.until)
			}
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
		select {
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
	if s.up && s.subscribed == nil {
		s.subscribe(ctx)
	}
	if s.carried.subscribeFirst && s.subscribing() {
		return nil
	}
	drained := s.sender.pump(now)
	if !drained {
		return nil
	}
	return s.env.Store.Appended()
}

func (s *session) subscribe(ctx context.Context) {
	s.subscribed = make(chan struct{})
	if s.carried.subscribe.omitted(s.started) {
		close(s.subscribed)
		return
	}
	subscription := command.Subscription{
		Link: s.link, Filters: s.config.Routes.Subscriptions(), History: s.env.history, Warnings: s.env.warnings,
		Timeout: 2 * s.sender.window.Timeout(0), FirstRetry: 4 * s.env.timing.firstOmission,
	}
	s.workers.Go(func() { subscription.Run(ctx, sync.OnceFunc(func() { close(s.subscribed) })) })
}

// subscribing reports whether the first SUBSCRIBE awaits its answer.
func (s *session) subscribing() bool {
	select {
	case <-s.subscribed:
		return false
	default:
		return s.subscribed != nil
	}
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
		if unsaid && window.WithinLimits(now) {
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
