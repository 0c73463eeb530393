package dial

import (
	"context"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// ProbeID is the client id of connections that must leave the gateway's session alone.
func (d *Dialer) ProbeID() string { return d.config.ClientID + "-check" }

// Probe connects to url as ProbeID, in a session that ends with the connection.
//
// Some brokers replace the client id, with the user name for instance, and a clean
// start would then destroy the gateway's session and the commands that wait in it.
// So Probe first asks to resume. If there is a session, it returns that connection,
// with SessionPresent set: it acknowledges nothing, and the caller must not subscribe.
func (d *Dialer) Probe(ctx context.Context, url transport.URL, receive func(link.Delivery)) (*Conn, error) {
	return d.probe(ctx, url, link.Options{Receive: receive})
}

// Beside is Probe at the URL of c, with the will and the other options of o.
func (d *Dialer) Beside(ctx context.Context, c *Conn, o link.Options) (*Conn, error) {
	conn, err := d.probe(ctx, c.URL, o)
	if err == nil {
		conn.urlIndex = c.urlIndex
	}
	return conn, err
}

func (d *Dialer) probe(ctx context.Context, url transport.URL, o link.Options) (*Conn, error) {
	o.ClientID = d.ProbeID()
	resume := o
	resume.SessionExpiry, resume.Receive = d.config.SessionExpiry, nil
	conn, err := d.connect(ctx, url, resume)
	if err != nil || conn.SessionPresent {
		return conn, err
	}
	conn.EndSession(ctx) // on MQTT 3.1.1, the clean start below does that
	wake.After(ctx, time.Until(conn.started.Add(d.config.ConnectGap)))
	o.Clean = true
	clean, err := d.connect(ctx, url, o)
	if err == nil {
		clean.SessionExpiry = conn.SessionExpiry // what the gateway would be granted
	}
	return clean, err
}

// answers reports whether there is a broker at url. One that turns away the probe's
// client id, or a second session, is alive.
func (d *Dialer) answers(ctx context.Context, url transport.URL) bool {
	conn, err := d.Probe(ctx, url, nil)
	if err == nil {
		conn.Disconnect(ctx)
	}
	return err == nil || link.RefusedWith(err, link.NotAuthorized, link.BadClientID, link.QuotaExceeded)
}

// Step is one stage of a check: DNS, TCP, proxy, TLS, WebSocket or CONNECT.
type Step struct {
	Name   string
	Detail string // what was found, if it passed
	Err    error
}

// Trace is Probe, and tells step of each stage but a CONNECT that succeeds. Like
// the gateway, it tries again after a timeout, with what that has taught it.
func (d *Dialer) Trace(ctx context.Context, url transport.URL, receive func(link.Delivery), step func(Step)) (*Conn, error) {
	told := map[Step]bool{} // each further connection passes the same stages again
	d.passed = func(stage transport.Stage, detail string) {
		passed := Step{Name: string(stage), Detail: detail}
		if !told[passed] {
			told[passed] = true
			step(passed)
		}
	}
	defer func() { d.passed, d.waits.timeouts = func(transport.Stage, string) {}, 0 }()
	conn, err := d.Probe(ctx, url, receive)
	if err != nil && d.mayBeSlow(err) {
		d.waits.timeouts++
		conn, err = d.Probe(ctx, url, receive)
	}
	if err == nil {
		return conn, nil
	}
	f := Explain(err, d.deps.Clock)
	last := Step{Name: "CONNECT", Err: f}
	switch dial, ok := errors.AsType[*transport.Error](err); {
	case ok:
		last.Name = string(dial.Stage)
	case f.Cause == TLSFailed:
		last.Name = string(transport.TLS)
	case f.Cause == NotAuthorized || f.Cause == Closed || link.RefusedWith(err, link.BadClientID, link.QuotaExceeded):
		last.Err = Failed(f.Cause, "%v (the check connects as %s; the broker must allow that id, and a second session beside the gateway's)", f, d.ProbeID())
	}
	step(last)
	return nil, last.Err
}
