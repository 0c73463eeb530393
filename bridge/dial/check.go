package dial

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

// Step is one stage of Check: DNS, TCP, proxy, TLS, WebSocket or CONNECT.
type Step struct {
	URL, Name string
	Detail    string // what was found, if it passed
	Err       error
}

// Check tries each URL step by step, and returns an error if any fails. It
// connects under another client id, so a running gateway keeps its session.
func (d *Dialer) Check(ctx context.Context, step func(Step)) error {
	var failures []error
	for _, url := range d.config.URLs {
		if err := d.check(ctx, url, step); err != nil {
			failures = append(failures, fmt.Errorf("%v: %w", url, err))
		}
	}
	return errors.Join(failures...)
}

func (d *Dialer) check(ctx context.Context, url transport.URL, step func(Step)) error {
	ctx, cancel := context.WithTimeout(ctx, d.timing.Dial)
	defer cancel()
	told := map[transport.Stage]bool{} // a second protocol passes the same stages again
	d.passed = func(stage transport.Stage, detail string) {
		if !told[stage] {
			told[stage] = true
			step(Step{URL: url.String(), Name: string(stage), Detail: detail})
		}
	}
	options := d.probeOptions()
	conn, err := d.connect(ctx, url, options)
	if err == nil {
		defer conn.Disconnect(ctx)
		step(Step{URL: url.String(), Name: "CONNECT", Detail: describe(conn.Link)})
		return nil
	}
	last, f := Step{URL: url.String(), Name: "CONNECT"}, Explain(err, d.deps.Clock)
	last.Err = f
	switch dial, ok := errors.AsType[*transport.Error](err); {
	case ok:
		last.Name = string(dial.Stage)
	case f.Cause == TLSFailed:
		last.Name = string(transport.TLS)
	case f.Cause == NotAuthorized || f.Cause == Closed:
		last.Err = fmt.Errorf("%w (the check connects as %s, which the broker must also allow)", f, options.ClientID)
	}
	step(last)
	return last.Err
}

func describe(l *link.Link) string {
	facts := []string{"MQTT " + l.Version().String()}
	if l.ReceiveMaximum < math.MaxUint16 {
		facts = append(facts, fmt.Sprintf("at most %d in flight", l.ReceiveMaximum))
	}
	if l.MaxPacketSize < link.MaxPacketSize {
		facts = append(facts, fmt.Sprintf("packets up to %d bytes", l.MaxPacketSize))
	}
	if !l.Retain {
		facts = append(facts, "no retained messages")
	}
	return strings.Join(facts, ", ")
}
