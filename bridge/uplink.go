package bridge

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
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

// uplink is the bridge under one configuration: what outlives a connection.
type uplink struct {
	*Bridge
	config    Config
	connector *connector

	retry     backoff.Backoff
	probes    backoff.Backoff
	shortcuts *rate.Limiter
	firstURL  int // where the next round of attempts begins
	timeouts  int // rounds in a row that ended so

	trials            [2]trial // by lane
	status, subscribe request
	twin              twin
	memory            linkMemory
	wary              bool // the last connection may have ended over something that we sent
	clockDeadline     time.Time
	waitedForClock    bool
}

func newUplink(b *Bridge, config Config) *uplink {
	u := &uplink{
		Bridge: b, config: config, connector: newConnector(config, b.deps.Clock, newDialer(b.deps.Network, b.lookup)),
		retry:     backoff.Backoff{First: b.timing.firstRetry, Max: config.MaxBackoff},
		probes:    backoff.Backoff{First: b.timing.firstProbe, Max: 5 * time.Minute},
		shortcuts: rate.NewLimiter(rate.Every(shortcutEvery), shortcutBurst),
		status:    request{shun: backoff.Backoff{First: b.timing.firstShun, Max: 10 * time.Minute}},
		subscribe: request{shun: backoff.Backoff{First: 4 * b.timing.firstShun, Max: time.Hour}},
		memory:    linkMemory{batches: batchLimit{hold: backoff.Backoff{First: 2 * b.timing.firstShun, Max: time.Hour}}},
		twin:      twin{instance: b.instance, config: config, warnings: b.warnings, yield: backoff.Backoff{First: b.timing.firstYield, Max: 5 * time.Minute}},
	}
	for _, lane := range []buffer.Lane{buffer.Priority, buffer.Normal} {
		u.trials[lane].pause = backoff.Backoff{First: b.timing.trialStep, Max: config.MaxBackoff}
	}
	u.noteProtocol(config.Protocol == MQTT311)
	return u
}

func (u *uplink) noteProtocol(old bool) {
	if old && u.config.Format == Raw {
		u.warnings.raise(warnNoTimestamps, `MQTT 3.1.1 cannot carry a message's id and time of receipt, so the cloud cannot date a backlog; set format = "envelope", or use a broker that speaks MQTT 5`)
	} else {
		u.warnings.clear(warnNoTimestamps)
	}
}

func (u *uplink) run(ctx context.Context) {
	for wait := time.Duration(0); ctx.Err() == nil; {
		var s *session
		if s, wait = u.attempt(ctx, wait); s != nil {
			wait = u.afterSession(ctx, s, s.run(ctx))
		}
	}
}

// attempt waits, then tries each URL once. It returns a session, or the next
// wait. A new path or a newly set clock cuts it short.
func (u *uplink) attempt(ctx context.Context, wait time.Duration) (*session, time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	calm := u.shortcuts.Tokens() > shortcutBurst-2
	watcher.Go(func() {
		if u.awaitBetterOdds(ctx) && u.shortcuts.Wait(ctx) == nil {
			cancel()
		}
	})
	var s *session
	if wake.After(ctx, wait) {
		s = u.tryURLs(ctx)
	}
	switch {
	case s != nil:
		return s, 0
	case ctx.Err() == nil:
		return nil, u.retry.Next()
	case calm:
		u.retry.Reset()
	}
	return nil, farEndDelay
}

// awaitBetterOdds reports whether something changed that may make a dial succeed.
func (u *uplink) awaitBetterOdds(ctx context.Context) bool {
	var tick <-chan time.Time
	if cause(u.state.report().Cause) == clockNotSet {
		tick = time.Tick(u.timing.settle)
	}
	bootTime := func() time.Time { return report.WallTime(u.deps.Clock, u.deps.Clock.StampAt(0)).Time }
	for before := bootTime(); !u.connector.dialer.gained() && bootTime().Equal(before); {
		select {
		case <-ctx.Done():
			return false
		case <-u.changes:
		case <-tick:
		}
	}
	return true
}

func (u *uplink) tryURLs(ctx context.Context) *session {
	timeout := u.timing.dial
	if u.timeouts%3 == 2 {
		timeout *= 4 // perhaps the link is only very slow
	}
	urls, first := u.config.URLs, u.firstURL
	u.firstURL = 0
	var misleading string
	defer func() { u.connector.distrusted = misleading }()
	for i := range urls {
		index := (first + i) % len(urls)
		s, err := u.open(ctx, index, timeout)
		if err == nil {
			u.timeouts, misleading = 0, u.connector.distrusted
			return s
		}
		if ctx.Err() != nil {
			return nil
		}
		f := explain(err, u.deps.Clock)
		if f.ledNowhere() {
			misleading = cmp.Or(misleading, u.connector.last.Interface)
		}
		if index > 0 {
			u.deps.Log.Warn("a fallback URL failed", "url", urls[index], "cause", f.cause, "detail", f.detail)
			continue
		}
		u.state.down(f, urls[index].String(), 0)
		u.twin.linkFailed()
		if f.cause == timedOut {
			u.timeouts++
		}
	}
	return nil
}

func (u *uplink) open(ctx context.Context, index int, timeout time.Duration) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	commands := newCommands(u)
	conn, err := u.connector.connect(ctx, u.config.URLs[index], link.Options{
		ClientID: u.config.ClientID, KeepAlive: u.config.KeepAlive, SessionExpiry: u.config.SessionExpiry,
		Will:        u.statusMessage(report.Status{State: report.GatewayLost, Connection: u.connections.Load() + 1}),
		MaxIncoming: u.config.MaxCommand, IncomingNow: func() int { return int(u.maxCommand.Load()) },
		ReceiveMaximum: maxPendingCommands, Receive: commands.receive,
	})
	if err != nil {
		commands.end()
		return nil, err
	}
	u.connections.Add(1)
	return newSession(u, conn, index, commands), nil
}

// afterSession draws the lessons of a session that ended with err, and returns the wait before the next.
func (u *uplink) afterSession(ctx context.Context, s *session, err error) time.Duration {
	u.warnings.clear(warnWindow, warnRate)
	lasted := time.Since(s.started)
	if lasted >= u.timing.stable {
		u.retry.Reset()
	} else if s.delivered {
		u.retry.Ease()
	}
	if ctx.Err() != nil || errors.Is(err, errRedial) {
		u.state.idle(true)
		return 0
	}
	f, url := explain(err, u.deps.Clock), s.conn.url.String()
	ours := provoked(err, f)
	if s.blame(ours) && s.up && !u.twin.seen.Load() {
		u.state.interrupted(f, url)
		return u.timing.trialStep
	}
	if wait, yields := u.twin.connectionEnded(f, ours, lasted); yields {
		u.state.down(failed(duplicateID, "another gateway uses this one's id; waiting %v before taking it back", wait.Round(time.Second)), url, 0)
		return wait
	}
	var ago time.Duration
	if f.cause == timedOut {
		ago = time.Since(s.conn.Heard())
		s.window.timedOut()
	}
	u.state.down(f, url, ago)
	if f.cause == timedOut || !s.delivered && lasted < u.timing.stable && !f.ofPath() {
		u.firstURL = s.urlIndex + 1 // this one answers CONNECT, and may do little else
	}
	if f.ofPath() && u.connector.dialer.usable(s.conn.way.remote.Addr()) {
		return u.shortcuts.Reserve().Delay() // another interface is ready
	}
	return u.retry.Next()
}
