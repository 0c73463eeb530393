package link

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"
)

// Negotiator finds the newest version of MQTT that one broker speaks, and
// remembers it. The zero value is ready.
type Negotiator struct {
	speaks5  bool
	oldUntil time.Time // MQTT 5 is not tried before this: a broker may be upgraded
}

// FellBack reports whether the broker is taken to lack MQTT 5.
func (n *Negotiator) FellBack() bool { return time.Now().Before(n.oldUntil) }

// Connect is the package's Connect, on as many streams from open as it takes.
// With no o.Version, it tries 5 and then 3.1.1.
func (n *Negotiator) Connect(ctx context.Context, o Options, open func() (net.Conn, error)) (*Link, error) {
	try := func(o Options, version Version) (l *Link, dropped bool, err error) {
		conn, err := open()
		if err != nil {
			return nil, false, err
		}
		o.Version = version
		l, err = Connect(ctx, conn, o)
		return l, ClosedByPeer(err) || errors.Is(err, ErrMalformed), err
	}
	if o.Version == 0 && !n.FellBack() {
		l, dropped, err := try(o, V5)
		if dropped && !n.speaks5 {
			// Some old brokers just close on MQTT 5. So does one that is starting, and to
			// settle for 3.1.1 would lose the properties. Only a second refusal, after
			// 3.1.1 has worked, tells them apart.
			probe := o
			probe.Will, probe.Receive = nil, nil
			l, _, err = try(probe, V311)
			if err != nil {
				return nil, err
			}
			l.Disconnect(ctx)
			l, dropped, err = try(o, V5)
		}
		said := RefusedWith(err, UnsupportedVersion)
		if !said && (!dropped || n.speaks5) {
			n.speaks5 = n.speaks5 || err == nil
			return l, err
		}
		l, _, err = try(o, V311)
		if said || err == nil { // otherwise it may close on the will, in any version
			n.oldUntil = time.Now().Add(time.Hour)
		}
		return l, err
	}
	l, _, err := try(o, cmp.Or(o.Version, V311))
	return l, err
}

// ClosedByPeer reports whether err means that the other end closed the connection.
func ClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

// RefusedWith reports whether err is a Refusal with one of the codes.
func RefusedWith(err error, codes ...Code) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && slices.Contains(codes, refusal.Code)
}
