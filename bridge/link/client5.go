package link

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	paholog "github.com/eclipse/paho.golang/paho/log"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// OversizeFactor times MaxIncoming is the most that the broker is asked to send. A
// message between the two is read and skipped, so that its loss can be reported.
const OversizeFactor = 16

// client5 speaks MQTT 5 through paho.golang.
type client5 struct {
	link    *Link
	paho    *paho.Client
	session session5
}

func (c *client5) connect(ctx context.Context) error {
	l, o := c.link, c.link.options
	c.session = session5{link: l, requests: map[uint16]chan packets.ControlPacket{}}
	c.paho = paho.NewClient(paho.ClientConfig{
		Conn: l.wire, Session: &c.session, PingHandler: noPinger{}, AuthHandler: noAuth{},
		PacketTimeout:      math.MaxInt64,
		OnClientError:      l.lost,
		OnPublishReceived:  []func(paho.PublishReceived) (bool, error){c.receive},
		OnServerDisconnect: func(*paho.Disconnect) {}, // the session has told the link
	})
	connect := &paho.Connect{
		ClientID: o.ClientID, CleanStart: o.Clean, KeepAlive: uint16(o.KeepAlive / time.Second),
		Username: o.Username, UsernameFlag: o.Username != "",
		Password: []byte(o.Password), PasswordFlag: o.Password != "",
		Properties: &paho.ConnectProperties{
			SessionExpiryInterval: new(uint32(min(o.SessionExpiry/time.Second, math.MaxUint32))),
			ReceiveMaximum:        new(cmp.Or(o.ReceiveMaximum, 64)),
			RequestProblemInfo:    true,
		},
	}
	if o.MaxIncoming < MaxPacketSize/OversizeFactor {
		connect.Properties.MaximumPacketSize = new(uint32(o.MaxIncoming * OversizeFactor))
	}
	if will := o.Will; will != nil {
		connect.WillMessage = &paho.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: will.QoS, Retain: will.Retain}
	}
	connack, err := c.paho.Connect(ctx, connect)
	if connack != nil && Code(connack.ReasonCode) >= Unspecified {
		return &Refusal{Code: Code(connack.ReasonCode), Reason: connack.Properties.ReasonString}
	}
	if err != nil {
		return cmp.Or(l.wire.in.failure(), ErrMalformed)
	}
	p := connack.Properties
	l.SessionPresent, l.Retain = connack.SessionPresent, p.RetainAvailable
	if p.ReceiveMaximum != nil {
		l.ReceiveMaximum = max(1, int(*p.ReceiveMaximum))
	}
	if p.MaximumPacketSize != nil && *p.MaximumPacketSize > 0 {
		l.MaxPacketSize = int(min(*p.MaximumPacketSize, MaxPacketSize))
	}
	if p.MaximumQoS != nil {
		l.MaxQoS = *p.MaximumQoS
	}
	if p.SessionExpiryInterval != nil {
		l.SessionExpiry = time.Duration(*p.SessionExpiryInterval) * time.Second
	}
	if p.TopicAliasMaximum != nil {
		l.TopicAliases = int(*p.TopicAliasMaximum)
	}
	if p.ServerKeepAlive != nil && *p.ServerKeepAlive > 0 {
		l.KeepAlive = time.Duration(*p.ServerKeepAlive) * time.Second
	}
	return nil
}

func (c *client5) receive(received paho.PublishReceived) (bool, error) {
	in, p := received.Packet, received.Packet.Properties
	m := message.Message{Topic: in.Topic, Payload: in.Payload, QoS: in.QoS, Retain: in.Retain}
	properties := message.Properties{
		Binary:      p.PayloadFormat != nil && *p.PayloadFormat == 0,
		UTF8:        p.PayloadFormat != nil && *p.PayloadFormat == 1,
		ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData,
	}
	if p.MessageExpiry != nil {
		properties.Expires, properties.Expiry = true, *p.MessageExpiry
	}
	for _, u := range p.User {
		properties.User = append(properties.User, message.UserProperty{Name: u.Key, Value: u.Value})
	}
	if p.PayloadFormat != nil || properties.Expires || len(p.ContentType)+len(p.ResponseTopic)+len(p.CorrelationData)+len(p.User) > 0 {
		m.Properties = &properties
	}
	c.link.deliver(m, in.PacketID, in.Duplicate())
	return true, nil
}

func (c *client5) subscribe(ctx context.Context, qos byte, asBridge bool, filters []string) (refused []string, err error) {
	request := &paho.Subscribe{}
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, paho.SubscribeOptions{Topic: filter, QoS: qos, NoLocal: asBridge, RetainAsPublished: asBridge})
	}
	suback, err := c.paho.Subscribe(ctx, request)
	if suback == nil {
		if errors.Is(err, paho.ErrInvalidArguments) {
			return filters, nil // CONNACK ruled it out
		}
		return nil, err
	}
	for i, filter := range filters {
		if i >= len(suback.Reasons) || Code(suback.Reasons[i]) >= Unspecified {
			refused = append(refused, filter)
		}
	}
	return refused, nil
}

func (c *client5) unsubscribe(ctx context.Context, filters []string) error {
	if unsuback, err := c.paho.Unsubscribe(ctx, &paho.Unsubscribe{Topics: filters}); unsuback == nil {
		return err
	}
	return nil
}

// noPinger leaves pinging to the link.
type noPinger struct{}

func (noPinger) Run(context.Context, net.Conn, uint16) error { return nil }
func (noPinger) PacketSent()                                 {}
func (noPinger) PacketReceived()                             {}
func (noPinger) PingResp()                                   {}
func (noPinger) SetDebug(paholog.Logger)                     {}

// noAuth is there because paho.golang calls a nil handler if CONNACK names a method.
type noAuth struct{}

func (noAuth) Authenticate(*paho.Auth) *paho.Auth { return &paho.Auth{} }
func (noAuth) Authenticated()                     {}
