package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// A message on its way up is set aside after three failures, so one more points to a command.
	detourAfter     = 4
	longestPatience = 10 * time.Minute
)

// detour gets the backlog past a command at which the path stalls or closes. The broker sends that
// command on every connection of the session. So the backlog goes up under a second client id, which
// takes nothing down, while a connection beside it waits for the session's commands.
type detour struct {
	env        *environment
	config     Config
	dialer     *dial.Dialer
	subscriber *command.Subscriber

	strikes     int        // in a row
	next        *dial.Conn // the stalled connection, if a detour is due
	active      bool       // the present connection is one
	heldBack    bool       // it has set messages aside, which the session is to send
	sessionLost bool       // found beside the last detour, and not yet reported
}

// left takes the end of a connection by choice. It may have had nothing to send, and so never have been up.
func (d *detour) left(s *session) {
	if s.replayed {
		d.strikes = 0
	}
}

// ended takes the end of a connection that failed.
func (d *detour) ended(s *session, how ending, overLarge bool) {
	young := s.conn.Heard().Sub(s.started) < d.env.timing.stable
	switch {
	case d.active && s.up && time.Since(s.started) >= d.env.timing.stable, // the session was tried beside it, in vain
		d.active && s.up && how != broken && s.out.window.Count > 0: // a message may be the cause, and is found only here
		d.next = s.conn
		return
	case d.active && s.up, how == broken && !s.up, s.sender.retrier.endedConnection: // none says anything about the session
		return
	case d.active: // it did no better, so the other causes get twice the tries
		d.strikes = -detourAfter
	case !s.up && s.conn.SessionPresent && how == silent:
		d.strikes += 2 // only the status has gone up
	case !s.up && s.conn.SessionPresent, s.up && how == silent && young && !s.replayed && !overLarge:
		d.strikes++
	default:
		d.strikes = 0
	}
	if d.strikes < detourAfter {
		return
	}
	d.next = s.conn
	if how == silent { // closes have too many other causes, until a detour works
		d.env.warnings.Raise(status.CommandsStalled, "connections go silent as soon as the broker sends what it holds for this gateway; unless the link is bad, a firewall or proxy stops at a command that waits there")
	}
}

// dial returns nil unless a detour is due, and the broker has shown that it takes the second
// id's messages. On MQTT 3.1.1 it might acknowledge the whole backlog, and discard it.
func (d *detour) dial(ctx context.Context, o link.Options) *dial.Conn {
	stalled := d.next
	d.next, d.active = nil, false
	if stalled == nil {
		return nil
	}
	d.strikes = 0
	c := checker{config: d.config, url: stalled.URL, timing: d.env.timing, dialer: d.dialer, echoes: make(chan string, 1)}
	o.Receive = c.receive
	conn, err := d.dialer.Beside(ctx, stalled, o)
	if err != nil {
		return nil
	}
	c.conn = conn
	step := c.up(ctx, report.DeviceTopic(d.config.Gateway, "+"), nil)
	if !step.Confirmed || c.conn != conn {
		c.conn.Disconnect(ctx)
		return nil
	}
	d.active, d.strikes = true, detourAfter // one more failure of the session brings it back
	d.env.warnings.Raise(status.CommandsStalled, "commands wait at the broker, because the connection fails when it sends one; messages go up as %q meanwhile; "+
		"look for a firewall or proxy that stops large or unusual messages", d.dialer.ProbeID())
	return conn
}

// refusal keeps off a detour what could be lost by it. A message on a topic that the session subscribes to would
// queue there, and crowd commands out. And an ACL may tie a topic to the client id in it, unseen on MQTT 3.1.1.
func (d *detour) refusal(upstream string, version link.Version) *link.Refusal {
	tied := version != link.V5 && !route.IsOwn(upstream) && slices.Contains(strings.Split(upstream, "/"), d.config.ClientID)
	if !tied && d.config.Routes.Subscription(upstream) == "" {
		return nil
	}
	d.heldBack = true
	return &link.Refusal{Foreseen: true, Code: link.NotAuthorized, Reason: "this topic needs the gateway's own session, which a command has stalled"}
}

// release has the session begin with what a detour has set aside.
func (d *detour) release(policy *aside.Policy) {
	if d.heldBack {
		d.heldBack = false
		policy.Restart()
		policy.RetryAll(time.Now())
	}
}

// awaitSession runs beside a detour to url, and returns when that should end. Each try of the session waits
// longer, since a proxy may only be slow. It also renews the session, which must not expire between two.
func (d *detour) awaitSession(ctx context.Context, url transport.URL, expiry time.Duration) {
	config := d.config
	config.URLs = []transport.URL{url}
	dialer, pause := d.env.newDialer(config), d.env.timing.firstOmission
	first := 6 * pause
	longest := max(first, min(longestPatience, expiry/4)) // a broker may keep no session at all
	for patience := first; wake.After(ctx, pause); patience = min(2*patience, longest) {
		until := time.Now().Add(patience)
		connected, passed := d.try(ctx, dialer, patience)
		if passed {
			return
		}
		wake.After(ctx, time.Until(until))
		if !connected {
			return // the broker may allow only one connection at a time
		}
	}
}

// try takes the session's commands, on a connection that publishes nothing and has no will.
// It has passed if they all come, with no silence as long as patience.
func (d *detour) try(ctx context.Context, dialer *dial.Dialer, patience time.Duration) (connected, passed bool) {
	commands := d.env.newReceiver(d.config)
	defer commands.Close()
	options := link.Options{Receive: commands.Receive, IncomingNow: d.env.maxIncoming, ReceiveMaximum: command.MaxPending}
	conn := dialer.Dial(ctx, options, func(string, bool, *dial.Failure) {})
	if conn == nil {
		return false, false
	}
	defer conn.Close()
	d.sessionLost = d.sessionLost || !conn.SessionPresent
	conn.SetPingTimeout(patience)
	commands.Start(conn.Link)

	ctx, end := context.WithCancel(ctx)
	done, started := make(chan struct{}), time.Now()
	go func() {
		defer close(done)
		d.subscriber.Run(ctx, commands, longestPatience, command.Progress{
			Private: func() {}, All: func() {}, Unanswered: end,
			Replayed: func() {
				passed = true
				end()
			},
		})
	}()
	for left := patience; left > 0 && ctx.Err() == nil && conn.Err() == nil; left = patience - time.Since(clock.Later(started, conn.Heard())) {
		select {
		case <-ctx.Done():
		case <-conn.Done():
		case <-time.After(left):
			dialer.Stalled(conn, false, true)
		}
	}
	end()
	<-done
	d.subscriber.Ended(link.ClosedByPeer(conn.Err()))
	return true, passed
}
