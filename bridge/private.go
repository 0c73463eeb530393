package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// maxPrivateRequest is a request of 64 KiB with its topic and properties.
const maxPrivateRequest = 66 << 10

// ErrNotConnected means that Send found no connection, or lost it.
var ErrNotConnected = errors.New("the uplink is down")

// PrivateTopic is where a gateway takes requests, if Config.Private is set. No route carries it.
func PrivateTopic(gateway string) string { return report.Root + "/" + gateway + "/remote/request" }

// outbox takes the publishes of Send to one session.
type outbox struct {
	publishes  chan *direct
	closed     chan struct{}
	maxPayload int
}

// direct is a publish that bypasses the buffer.
type direct struct {
	message.Message
	answer chan error
}

// Send publishes at QoS 1, as it is in every format, ahead of the backlog. It returns
// nil once the broker has accepted it. Nothing is stored or sent again.
func (b *Bridge) Send(ctx context.Context, topic string, payload []byte, retain bool) error {
	o := b.env.outbox.Load()
	if o == nil {
		return ErrNotConnected
	}
	d := &direct{message.Message{Topic: topic, Payload: payload, QoS: 1, Retain: retain}, make(chan error, 1)}
	for publishes := o.publishes; ; publishes = nil {
		select {
		case publishes <- d:
		case err := <-d.answer:
			return err
		case <-o.closed:
			return ErrNotConnected
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// MaxPayload returns how much Send can take now, on a topic of ordinary length. It is zero with no connection.
func (b *Bridge) MaxPayload() int {
	if o := b.env.outbox.Load(); o != nil {
		return o.maxPayload
	}
	return 0
}

func (d *direct) answered(_ publish, refusal *link.Refusal, _ time.Time) {
	if refusal != nil {
		d.answer <- refusal
	}
	close(d.answer)
}
