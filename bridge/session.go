package bridge

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Live traffic goes out at most this often, so that at high rates many messages
// share one write and one wake-up. A lone message does not wait.
const burstGap = 2 * time.Millisecond

// session is the work of one connection. One goroutine does all the sending and
// all the accounting; the others only watch, and end it.
type session struct {
	*uplink
	conn     *connection
	urlIndex int
	started  time.Time
	end      context.CancelCauseFunc
	helpers  sync.WaitGroup

	limits   Limits
	encoder  encoder
	lanes    [2]*lane // in the order in which they drain
	window   window
	reporter reporter
	commands *commands
	alarm    *alarm
	acks     []link.Ack

	up         bool // the broker has answered a publish
	delivered  bool // and has accepted a device's message
	subscribed chan struct{}
	pinned     bool // belongs to watchPath
	lastBurst  time.Time
	restUntil  time.Time
	limitedAt  time.Time
}

func newSession(u *uplink, conn *connection, urlIndex int, commands *commands) *session {
	s := &session{uplink: u, conn: conn, urlIndex: urlIndex, commands: commands, started: time.Now(), alarm: newAlarm(), limits: u.config.Limits}
	s.limits.InFlight = min(cmp.Or(s.limits.InFlight, maxInFlight), conn.ReceiveMaximum, maxInFlight)
	s.limits.PacketSize = min(cmp.Or(s.limits.PacketSize, link.MaxPacketSize), conn.MaxPacketSize)
	s.limits.NoRetain = s.limits.NoRetain || !conn.Retain
	s.encoder = encoder{config: u.config, clock: u.deps.Clock, limits: s.limits, link: conn.Link}
	s.window = newWindow(s.limits, &u.memory, u.timing)
	s.reporter = newReporter(s.started, u.timing, conn.KeepAlive, u.connections.Load() > 1)
	s.reporter.connection = u.connections.Load()
	for _, id := range []buffer.Lane{buffer.Priority, buffer.Normal} {
		s.lanes[id] = newLane(id, u.deps.Store, u.config.Routes, &u.trials[id])
	}
	u.twin.meet(conn.url)
	u.noteProtocol(conn.Version() != link.V5)
	if u.warnings.clear(warnNoRetain); !conn.Retain {
		u.warnings.raise(warnNoRetain, "the broker keeps no retained messages, so a new subscriber learns status and verdicts only at their next change; turn retain on at the broker")
	}
	return s
}

// run returns why the session ended. By then the connection is closed.
func (s *session) run(parent context.Context) error {
	ctx, end := context.WithCancelCause(parent)
	s.end = end
	improved := make(chan struct{}, 1)
	s.help(func() error { return s.watchPath(ctx, improved) })
	s.help(func() error { return s.awaitPreferred(ctx, improved) })
	s.helpers.Go(func() { s.commands.acknowledge(end) })

	err := s.lookForTwin(ctx)
	if err == nil {
		err = s.forward(ctx)
	}
	if errors.Is(err, errRedial) || parent.Err() != nil {
		s.sayGoodbye(parent.Err() != nil && !errors.Is(context.Cause(parent), errRedial))
	}
	end(err)
	s.commands.end()
	s.conn.Close()
	s.helpers.Wait()
	if s.subscribed != nil && !s.subscribing() && !s.subscribe.shunned(s.started) {
		s.subscribe.clear()
	}
	s.alarm.Stop()
	s.takeAcks(time.Now())
	s.inFlight.Store(0)
	return err
}

// help runs f beside the session, which f's error ends.
func (s *session) help(f func() error) {
	s.helpers.Go(func() {
		if err := f(); err != nil {
			s.end(err)
		}
	})
}

func (s *session) forward(ctx context.Context) error {
	for {
		now := time.Now()
		s.takeAcks(now)
		s.window.noteStall(now, s.alarm.at)
		if err := s.checkDeadlines(now); err != nil {
			return err
		}
		s.conn.Hold()
		s.publishStatus(now)
		hungry := s.pump(ctx, now)
		s.conn.Release()
		s.inFlight.Store(int64(s.window.count))
		if err := s.window.checkSilence(now, s.conn.Link, s.alarm); err != nil {
			_ = s.conn.tcp.SetLinger(0) // or the kernel would go on sending what the next connection sends
			return err
		}

		var appended <-chan struct{}
		if hungry {
			appended = s.deps.Store.Appended()
		}
		var subscribed <-chan struct{}
		if s.wary {
			subscribed = s.subscribed
		}
		select {
		case <-appended:
			s.restUntil = s.lastBurst.Add(burstGap)
		case <-s.conn.Acked():
		case <-s.hint:
			s.reporter.stale = true
		case <-subscribed:
			s.wary = false
		case <-s.alarm.C:
			s.window.noteStall(time.Now(), s.alarm.at)
			s.alarm.at = time.Time{}
		case <-s.conn.Done():
			return s.conn.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// checkDeadlines asks for a new connection when a request that was left out of this one is due.
func (s *session) checkDeadlines(now time.Time) error {
	for _, r := range []*request{&s.status, &s.subscribe} {
		if r.shunned(s.started) && s.alarm.reached(now, r.until) {
			return errRedial
		}
	}
	if s.twin.lonely(now, s.started, s.alarm) {
		s.warnings.clear(warnDuplicateID)
	}
	return nil
}

// markUp is called for each sign that the session works.
func (s *session) markUp() {
	if !s.up {
		s.up = true
		s.state.up(s.conn)
		if s.status.shunned(s.started) {
			s.warnStatusRefused("it closes the connection")
		}
	}
}

// sayGoodbye lets what is in flight land, so that it is not sent twice. It is
// quick even if the link is dead. The will is dropped only once `stopped` has
// replaced it: a reconnection by choice may fail, and must not leave `online` standing.
func (s *session) sayGoodbye(stopping bool) {
	deadline := time.Now().Add(s.timing.farewell)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	unsaid := stopping && !s.status.shunned(s.started)
	for s.conn.Err() == nil && ctx.Err() == nil {
		now := time.Now()
		s.takeAcks(now)
		if unsaid && s.window.count < s.limits.InFlight && s.alarm.reached(now, s.window.nextSend) {
			s.sendStatus(now, report.GatewayStopped, s.deps.Health())
			unsaid = false
		}
		if !unsaid && s.window.count == 0 {
			break
		}
		select {
		case <-s.conn.Acked():
		case <-s.alarm.C:
			s.alarm.at = time.Time{}
		case <-s.conn.Done():
		case <-ctx.Done():
		}
	}
	s.commands.finish(ctx)
	last, cancel := context.WithTimeout(context.Background(), s.timing.farewell/10+min(s.window.minRTT, s.timing.farewell/5))
	defer cancel()
	if stopping && !unsaid {
		s.conn.Disconnect(last)
	} else {
		_ = s.conn.Flush(last) // the commands' acknowledgements; without them they come again
	}
}
