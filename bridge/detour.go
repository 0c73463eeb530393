package bridge

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	detourAfter   = 2 // stalls in a row
	longestDetour = 10 * time.Minute
	// One try of the session in so many gets the dialer's long waits, which a command behind a slow proxy needs.
	patientEvery = 4
)

// detour gets the backlog past a command at which the path stalls. The broker sends that command
// first whenever the session is resumed. So connections under a second client id, which take
// nothing down, alternate with tries of the session.
type detour struct {
	env    *environment
	config Config
	dialer *dial.Dialer

	stalls int        // in a row
	worked int        // detours in a row
	next   *dial.Conn // the stalled connection, if a detour is due
	length time.Duration
	active bool // the present connection is one
}

// dial returns nil unless a detour is due, and the broker allows it.
func (d *detour) dial(ctx context.Context, o link.Options) *dial.Conn {
	stalled := d.next
	d.next, d.active = nil, false
	if stalled == nil {
		return nil
	}
	conn := d.connect(ctx, stalled, o)
	if conn == nil {
		d.worked = 0
		return nil
	}
	// Each try renews the session, which must not expire between two.
	d.active, d.length = true, min(3*d.env.timing.firstOmission<<min(d.worked, 10), longestDetour, stalled.SessionExpiry/4)
	return conn
}

// connect returns a connection once the broker has shown that it takes the second id's messages.
// On MQTT 3.1.1 it might acknowledge the whole backlog, and discard it.
func (d *detour) connect(ctx context.Context, stalled *dial.Conn, o link.Options) *dial.Conn {
	c := checker{config: d.config, url: stalled.URL, timing: d.env.timing, dialer: d.dialer, echoes: make(chan string, 1)}
	o.Receive = c.receive
	conn, err := d.dialer.Beside(ctx, stalled, o)
	if err != nil {
		return nil
	}
	c.conn = conn
	step := c.up(ctx, report.DeviceTopic(d.config.Gateway, "+"), nil)
	if step.Confirmed && c.conn == conn {
		return conn
	}
	c.conn.Disconnect(ctx)
	return nil
}

// isSafe rules out routes on which a detour could lose messages. What it sent on a topic that also comes down would
// queue in the session, and crowd commands out. And an ACL may tie a topic to the client id in it, unseen on MQTT 3.1.1.
func (d *detour) isSafe(version link.Version) bool {
	tied := slices.ContainsFunc(d.config.Routes.Publications(), func(filter string) bool {
		return slices.Contains(strings.Split(filter, "/"), d.config.ClientID)
	})
	return !d.config.Routes.Echoes() && (version == link.V5 || !tied)
}

// slack keeps the usual waits for a detour, and for a try that a detour has shown the link to be fast enough for.
func (d *detour) slack(conn *dial.Conn) int {
	if d.active || d.worked%patientEvery != 0 {
		return 1
	}
	return conn.Slack
}

// up follows a connection's first answer.
func (d *detour) up() {
	if !d.active {
		d.stalls, d.worked = 0, 0
		d.env.warnings.Clear(status.CommandsStalled)
		return
	}
	d.worked++
	d.env.warnings.Raise(status.CommandsStalled, "commands wait at the broker, because the connection goes silent when it sends one; messages go up as %q meanwhile; "+
		"look for a firewall or proxy that stops large or unusual messages", d.dialer.ProbeID())
}

// unanswered follows a connection that ended before its first answer.
func (d *detour) unanswered(conn *dial.Conn, how ending) {
	switch {
	case d.active:
		d.stalls, d.worked = 0, 0 // it did no better
	case how == silent && conn.SessionPresent:
		d.stalls++
		if d.stalls < detourAfter {
			return
		}
		if d.worked == 0 {
			d.env.warnings.Raise(status.CommandsStalled, "connections go silent as soon as the broker resumes the session; unless the link is bad, a firewall or proxy stops at a command that waits there")
		}
		if d.isSafe(conn.Version()) {
			d.next = conn
		}
	}
}
