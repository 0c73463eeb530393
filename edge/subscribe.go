package edge

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/kept"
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

func (b *Broker) handleSubscribe(c *conn, f wire.Frame) error {
	id, requests, err := b.reader.decoder.Subscribe(c.version, f)
	if err != nil {
		return err
	}
	if err := checkFilters(requests); err != nil {
		return err
	}
	s := c.session
	if b.journal.Busy() && s.Stored() {
		return buffer.ErrBusy // its retained messages would pile up in memory
	}
	if c.presence != nil {
		c.presence.Subscribed(s.Will != nil || s.Expiry != 0)
	}
	reasons := make([]byte, len(requests))
	for i, request := range requests {
		reasons[i] = request.Qos
		err := b.subscribe(c, request)
		if err != nil {
			reasons[i] = wire.ReasonOf(err)
		}
	}
	b.reply(c, reply{kind: packets.Suback, packet: wire.Suback(c.version, id, reasons), after: s.AwaitSubscriptions()})
	return nil
}

func (b *Broker) subscribe(c *conn, request packets.Subscription) error {
	s := c.session
	if b.reader.work > subscribeWork {
		return b.refuseSubscription(c, errors.New("its SUBSCRIBE has searched too many retained messages"))
	}
	filter, shared, _ := session.SplitShare(request.Filter)
	isNew := !s.Subscribed(request.Filter)
	if isNew {
		if err := b.authorise(c, s.Client(), "subscribe", filter); err != nil {
			return err
		}
		if err := s.CheckSubscribe(request.Filter); err != nil {
			return b.refuseSubscription(c, err)
		}
		b.prepareSys(filter)
	}
	sub := s.Subscribe(request.Filter, session.Options{
		ID: uint32(request.Identifier), QoS: request.Qos,
		NoLocal: request.NoLocal || c.bridge, RetainAsPublished: request.RetainAsPublished || c.bridge,
	})
	b.welcomeBack(s, sub, request.Filter, filter)
	if !shared && (request.RetainHandling == retainedAlways || request.RetainHandling == retainedIfNew && isNew) {
		visited := b.retained.Match(filter, func(m *kept.Message) {
			b.reader.work += retainedWork
			if s.MayReceive(m.Topic) {
				sub.Deliver(m, true)
			}
		})
		b.reader.work += visited
		b.sessions.TrimQueues()
	}
	return nil
}

func (b *Broker) handleUnsubscribe(c *conn, f wire.Frame) error {
	id, requests, err := b.reader.decoder.Unsubscribe(c.version, f)
	if err != nil {
		return err
	}
	if err := checkFilters(requests); err != nil {
		return err
	}
	s := c.session
	reasons := make([]byte, len(requests))
	for i, request := range requests {
		if s.Subscribed(request.Filter) {
			s.Unsubscribe(request.Filter)
		} else {
			reasons[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	b.reply(c, reply{kind: packets.Unsuback, packet: wire.Unsuback(c.version, id, reasons), after: s.AwaitSubscriptions()})
	return nil
}
