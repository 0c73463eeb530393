package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// A path that returns skips the backoff, but only this often, so that a
// flapping link makes no storm.
const (
	shortcutEvery = 1500 * time.Millisecond
	shortcutBurst = 4
	// The far end of a cable comes up a moment after ours, and an ARP query that
	// it misses is repeated only after a second.
	farEndDelay = 50 * time.Millisecond
)

// errRedial ends a connection that works, for another.
var errRedial = errors.New("reconnecting by choice")

// uplink keeps a connection up under one configuration, and runs a session on each.
type uplink struct {
	env     *environment
	config  Config
	state   *state
	dialer  *dial.Dialer
	carried *carryOver

	retry     backoff.Backoff
	shortcuts *rate.Limiter
	duplicate *duplicateDetector
	detour    detour
	// sessionLost is set by a CONNACK without a session, until a connection works and can report it.
	sessionLost bool
}

func newUplink(env *environment, config Config, state *state) *uplink {
	t := env.timing
	u := &uplink{
		env: env, config: config, state: state, carried: newCarryOver(env, config),
		dialer:    env.newDialer(config),
		retry:     backoff.Backoff{First: t.firstRetry, Max: config.MaxBackoff},
		shortcuts: rate.NewLimiter(rate.Every(shortcutEvery), shortcutBurst),
		duplicate: &duplicateDetector{instance: env.instance, config: config, warnings: env.warnings, yield: backoff.Backoff{First: t.firstYield, Max: 5 * time.Minute}},
	}
	u.detour = detour{env: env, config: config, dialer: u.dialer, subscriber: u.carried.subscriber}
	if config.Metered {
		u.retry.First *= 3 // still within the time that a monitor gives a gateway to reconnect
	}
	u.warnOfTerms(config.Protocol != dial.MQTT311, true)
	return u
}

func (u *uplink) warnOfTerms(v5, retain bool) {
	u.env.warnings.Set(status.NoTimestamps, !v5 && u.config.Format == Raw,
		`MQTT 3.1.1 cannot carry a message's id and time of receipt, so the cloud cannot date a backlog; set format = "envelope", or use a broker that speaks MQTT 5`)
	u.env.warnings.Set(status.NoRetain, !retain,
		"the broker keeps no retained messages, so a new subscriber learns status and verdicts only at their next change; turn retain on at the broker")
}

func (u *uplink) run(ctx context.Context) {
	for wait := time.Duration(0); ctx.Err() == nil; {
		commands := u.env.newReceiver(u.config)
		var conn *dial.Conn
		conn, wait = u.attempt(ctx, wait, commands)
		if conn != nil {
			wait = u.serve(ctx, conn, commands)
		}
		commands.Close()
	}
}

// attempt waits, then tries each URL once. It returns a connection, or the next
// wait. A new path or a newly set clock cuts it short.
func (u *uplink) attempt(ctx context.Context, wait time.Duration, commands *command.Receiver) (*dial.Conn, time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	steady := u.shortcuts.Tokens() > shortcutBurst-2
	watcher.Go(func() {
		u.awaitChange(ctx)
		if err := u.shortcuts.Wait(ctx); err == nil {
			cancel()
		}
	})
	var conn *dial.Conn
	if wake.After(ctx, wait) {
		conn = u.dial(ctx, commands)
	}
	switch {
	case conn != nil:
		return conn, 0
	case ctx.Err() == nil:
		u.carried.publisher.window.ForgetTimeouts()
		return nil, u.retry.Next()
	case steady:
		u.retry.Reset()
	}
	return nil, farEndDelay
}

// awaitChange returns when ctx ends, or something changes that may make a dial succeed.
func (u *uplink) awaitChange(ctx context.Context) {
	var tick <-chan time.Time
	if dial.Cause(u.state.report().Cause) == dial.ClockNotSet {
		tick = time.Tick(u.env.timing.settle)
	}
	bootTime := func() time.Time { return report.WallTime(u.env.Clock, u.env.Clock.StampAt(0)).Time }
	for before := bootTime(); !u.dialer.PathGained() && bootTime().Equal(before); {
		select {
		case <-ctx.Done():
			return
		case <-u.env.networkChanged:
		case <-tick:
		}
	}
}

func (u *uplink) dial(ctx context.Context, commands *command.Receiver) *dial.Conn {
	conn := u.detour.dial(ctx, u.linkOptions(commands, false))
	if conn != nil {
		return conn
	}
	options, pause := u.linkOptions(commands, true), u.carried.statusPause
	refused := false
	conn = u.dialer.Dial(ctx, options, func(url string, primary bool, f *dial.Failure) {
		refused = refused || f.MayBeOfWill()
		switch {
		case !primary:
			u.env.Log.Warn("a fallback URL failed", "url", url, "cause", f.Cause, "detail", f.Detail)
		case f.MayBeOfWill() && pause.Retrying():
			warnStatusRefused(u.env.warnings, u.config.Gateway, onlyWithout)
			u.state.interrupted(f, url)
		default:
			u.state.down(f, url, 0)
			u.duplicate.linkFailed()
		}
	})
	switch {
	case conn != nil || !refused:
	case options.Will != nil:
		pause.WillRefused()
	default:
		pause.Clear()
	}
	return conn
}

func (u *uplink) linkOptions(commands *command.Receiver, takesCommands bool) link.Options {
	will := statusMessage(u.identity(u.env.connections.Load() + 1))
	options := link.Options{
		UseAliases: u.config.Metered, IncomingNow: u.env.maxIncoming, ReceiveMaximum: command.MaxPending,
		Receive: func(d link.Delivery) {
			if d.Topic == will.Topic {
				u.duplicate.sawStatus(d.Payload)
			}
			commands.Receive(d)
		},
	}
	if u.carried.statusPause.Left(takesCommands) == 0 {
		options.Will = will
	}
	return options
}

// identity is the will of a connection, and the base of its other statuses.
func (u *uplink) identity(connection int64) report.Status {
	return report.Status{State: report.GatewayLost, Gateway: u.config.Gateway, Instance: u.env.instance, Connection: connection, Remote: u.config.Private}
}

// serve runs a session on conn, closes it, and returns the wait before the next attempt.
func (u *uplink) serve(parent context.Context, conn *dial.Conn, commands *command.Receiver) time.Duration {
	u.warnOfTerms(conn.Version() == link.V5, conn.Retain)
	away := u.state.downFor()
	if u.detour.active {
		commands = nil
	} else {
		u.sessionLost = u.sessionLost || u.detour.sessionLost || !conn.SessionPresent
		u.detour.release(u.carried.sender.refusals.policy)
	}
	resumed := !u.sessionLost
	s := newSession(u.env, u.config, u.carried, conn, commands, u.identity(u.env.connections.Add(1)), u.state.inOutage(), sessionEvents{
		up: func() {
			u.state.up(conn)
			if u.detour.active {
				return
			}
			noteSession(u.env.Deps, conn, u.config, u.sessionLost, away)
			u.env.restorer.connected(conn.URL.String(), !u.sessionLost, u.config, u.env.Retained)
			u.sessionLost, u.detour.sessionLost = false, false
		},
		statusAccepted: func() { u.duplicate.announced.Store(true) },
		askedPrivate: func() {
			if u.env.Connected != nil {
				u.env.Connected(resumed)
			}
		},
	})
	ctx, end := context.WithCancelCause(parent)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		err := conn.Watch(ctx, u.env.networkChanged)
		if errors.Is(err, dial.ErrPreferred) {
			err = errRedial
		}
		end(err)
	})
	forget := time.AfterFunc(duplicateMemory, u.duplicate.forget)
	defer forget.Stop()
	if u.detour.active {
		s.out.refuse = u.detour.refusal
		watcher.Go(func() {
			u.detour.awaitSession(ctx, conn.URL, conn.SessionExpiry)
			end(errRedial)
		})
	} else {
		u.duplicate.look(ctx, conn, u.env.timing.silence+4*conn.RoundTrip)
	}

	if s.omitsStatus() && (u.detour.active || !u.state.inOutage()) {
		s.markUp() // the link has just worked, and there may be nothing to send that would show it
	}
	err := s.run(ctx)
	if errors.Is(err, link.ErrSilent) || errors.Is(err, errIgnored) {
		conn.DiscardUnsent() // or the kernel would go on sending what the next connection sends
	}
	end(err)
	conn.Close()
	watcher.Wait()
	s.finish()
	if parent.Err() != nil {
		err = errRedial
	}
	return u.afterSession(conn, s, err)
}

// afterSession reports a session that ended with err, and returns the wait before the next.
func (u *uplink) afterSession(conn *dial.Conn, s *session, err error) time.Duration {
	lasted := time.Since(s.started)
	stable := lasted >= u.env.timing.stable
	if errors.Is(err, errRedial) {
		u.detour.left(s)
		if stable {
			u.retry.Reset()
		}
		u.state.idle(true)
		return 0
	}
	f, url := dial.Explain(err, u.env.Clock), conn.URL.String()
	if f.Cause == dial.DuplicateID && u.dialer.MayTakeOver() && !u.duplicate.seen.Load() {
		f = dial.Failed(dial.Closed, "the session was taken over, most likely by an earlier attempt of this gateway's that reached the broker late")
	}
	how := endingOf(err, f)
	isolated, large := blame(s, how), false
	if f.Cause == dial.TimedOut && (how == silent || !isolated) {
		large = s.out.window.TimedOut()
		u.dialer.Stalled(conn, s.out.delivered, large || isolated)
	}
	u.detour.ended(s, how, large)
	if stable || s.sender.refusals.explained && s.up {
		u.retry.Reset()
	} else if s.out.delivered || isolated {
		u.retry.Ease()
	}
	if isolated && (s.up || !u.state.inOutage()) && !u.duplicate.seen.Load() {
		u.state.interrupted(f, url)
		return u.env.timing.resendGap
	}
	wait, yields := u.duplicate.connectionEnded(f, how == provoked, lasted)
	if yields {
		u.state.down(dial.Failed(dial.DuplicateID, "another gateway uses this one's id; waiting %v before taking it back", wait.Round(time.Second)), url, 0)
		return wait
	}
	var ago time.Duration
	if f.Cause == dial.TimedOut {
		ago = time.Since(conn.Heard())
	}
	u.state.down(f, url, ago)
	if f.Cause == dial.TimedOut || !s.out.delivered && !stable && !f.OfPath() {
		u.dialer.SkipOnce(conn) // this one answers CONNECT, and may do little else
	}
	if f.OfPath() && conn.Reachable() {
		return u.shortcuts.Reserve().Delay() // another interface is ready
	}
	return u.retry.Next()
}
