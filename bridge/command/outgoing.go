package command

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Outgoing is one of our publishes on a topic that also comes down.
type Outgoing struct {
	topic, message, echo digest
	retained             bool
	number               uint64 // in the history

	sent  buffer.Record // if it is retained
	after uint64        // the connection's messages that came before its PUBACK
}

// arrival is when a topic that also goes up was last retained here for the upstream.
type arrival struct {
	at      clock.Instant
	by      uint64 // the connection
	ordinal uint64 // among that connection's messages
}

// ComesDown reports whether a route brings an upstream topic down.
func (r *Receiver) ComesDown(upstream string) bool {
	_, routed := r.options.Routes.Down(upstream)
	return routed
}

// Sending is told of m before it goes up, and of the local message that it was made from.
// It returns nil unless the topic also comes down.
func (r *Receiver) Sending(m *message.Message, local *buffer.Record) *Outgoing {
	if !r.ComesDown(m.Topic) {
		return nil
	}
	o := &Outgoing{topic: digestOf(m.Topic, nil), message: digestOf(m.Topic, m.Payload), echo: echoOf(m), retained: m.Retain}
	in := r.inbox
	in.mu.Lock()
	defer in.unlock()
	in.echoes.expect(o.echo, time.Now())
	if o.retained {
		o.number, o.sent = in.history.mayBeRetained(o.message, true), *local
	}
	return o
}

// Answered takes the broker's answer to o.
func (r *Receiver) Answered(o *Outgoing, ack link.Ack) {
	if ack.Refusal != nil {
		r.inbox.mu.Lock()
		defer r.inbox.mu.Unlock()
		r.inbox.echoes.take(o.echo, time.Now())
		return
	}
	if o.retained {
		r.order.Lock()
		defer r.order.Unlock()
		o.after = ack.After
		r.accepted.Push(o)
		r.settleAccepted()
	}
}

// settleAccepted notes each of our retained values as the broker's, once the messages ahead of its PUBACK are
// through. If one of those has replaced it here, the two have crossed, and ours stands here again. It needs order.
func (r *Receiver) settleAccepted() {
	in := r.inbox
	for r.accepted.Len() > 0 && (*r.accepted.Front()).after <= r.received {
		o, now := r.accepted.Pop(), in.deps.Clock.Now()
		in.mu.Lock()
		last, known := in.cameDown[o.topic]
		replaced := known && last.by == r.number && last.ordinal > o.after
		crossed := known && !replaced && now.Sub(last.at) < in.deps.Clock.Age(o.sent.Received)
		if !replaced {
			in.history.settle(o.topic, o.message, max(o.number, in.history.retained.rows[o.topic].number))
		}
		if crossed {
			in.cameDown[o.topic] = arrival{at: now}
		}
		in.unlock()
		if crossed {
			in.inject(downlink.Command{Message: o.sent.Message, Quiet: true}, nil, func() {})
		}
	}
}
