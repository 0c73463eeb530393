package edge

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// The retain handling option (MQTT 5.0, 3.8.3.1).
const (
	retainedAlways = iota
	retainedIfNew
)

func checkFilters(requests []packets.Subscription) error {
	for _, request := range requests {
		if _, shared, err := session.SplitShare(request.Filter); err != nil {
			return because(packets.ErrMalformedPacket, err.Error())
		} else if shared && request.NoLocal {
			return packets.ErrProtocolViolationInvalidSharedNoLocal
		}
	}
	return nil
}

// A packet may hold tens of thousands of filters, so they are taken a few at a
// time, over as many turns as that needs.
const filtersAtOnce = 16

// filterProgress is how far a SUBSCRIBE or UNSUBSCRIBE has come.
type filterProgress struct {
	done    int // the offset of the next window
	id      int // the subscription identifier, which comes with the first
	reasons []byte
}

func (b *Broker) handleFilters(c *conn, f wire.Frame) error {
	s, progress := c.session, &c.filters
	decode, apply := b.reader.decoder.Subscribe, b.subscribe
	if f.Type == packets.Unsubscribe {
		decode, apply = b.reader.decoder.Unsubscribe, unsubscribe
	}
	for {
		if b.journal.Busy() && s.Stored() {
			return buffer.ErrBusy // its rows would pile up in memory
		}
		window, next := wire.FilterWindow(c.version, f, progress.done, filtersAtOnce)
		id, requests, err := decode(c.version, window)
		if err == nil {
			err = checkFilters(requests)
		}
		if err != nil {
			return err
		}
		for _, request := range requests {
			progress.id = max(progress.id, request.Identifier)
			request.Identifier = progress.id
			progress.reasons = append(progress.reasons, apply(c, request))
		}
		progress.done = next
		if next == 0 {
			b.answerFilters(c, f.Type, id)
			return nil
		}
		b.reclaimer.enforce()
		if c.phase != connected || stopwatch() > b.reader.turnEnds {
			return errTurnOver
		}
	}
}

func (b *Broker) answerFilters(c *conn, kind byte, id uint16) {
	s, reasons := c.session, c.filters.reasons
	c.filters = filterProgress{}
	if kind == packets.Unsubscribe {
		b.sender.reply(c, reply{kind: packets.Unsuback, packet: wire.Unsuback(c.version, id, reasons), after: s.AwaitSubscriptions()})
		return
	}
	if c.presence != nil {
		c.presence.Subscribed(s.Will != nil || s.Expiry != 0)
	}
	b.sender.reply(c, reply{kind: packets.Suback, packet: wire.Suback(c.version, id, reasons), after: s.AwaitSubscriptions()})
}

func unsubscribe(c *conn, request packets.Subscription) (reason byte) {
	if !c.session.Subscribed(request.Filter) {
		return packets.CodeNoSubscriptionExisted.Code
	}
	c.session.Unsubscribe(request.Filter)
	return packets.CodeSuccess.Code
}

func (b *Broker) subscribe(c *conn, request packets.Subscription) (reason byte) {
	s := c.session
	filter, shared, _ := session.SplitShare(request.Filter)
	isNew := !s.Subscribed(request.Filter)
	if isNew {
		if err := b.authorise(c, s.Client(), access.Subscribe, filter); err != nil {
			return wire.ReasonOf(err)
		}
		if err := s.CheckSubscribe(request.Filter); err != nil {
			b.log.Warn("refused a subscription", "device", c.name(), "reason", err)
			return packets.ErrQuotaExceeded.Code
		}
		b.sys.prepare(filter)
	}
	sub := s.Subscribe(request.Filter, session.Options{
		ID: uint32(request.Identifier), QoS: request.Qos,
		NoLocal: request.NoLocal || c.bridge, RetainAsPublished: request.RetainAsPublished || c.bridge,
	})
	b.injector.Subscribed(s, sub, request.Filter, filter)
	if !shared && (request.RetainHandling == retainedAlways || request.RetainHandling == retainedIfNew && isNew) {
		sub.SendRetained()
	}
	return request.Qos
}
