package link

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"math"
	"net"
	"net/url"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// client3 speaks MQTT 3.1 and 3.1.1 through paho.mqtt.golang.
type client3 struct {
	link *Link
	paho mqtt.Client
}

func (c *client3) connect(context.Context) error {
	l, o := c.link, c.link.options
	options := mqtt.NewClientOptions().
		AddBroker("tcp://broker:1883"). // never dialled
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) { return packetConn{l.wire, &o}, nil }).
		SetProtocolVersion(uint(o.Version)).
		SetClientID(o.ClientID).SetUsername(o.Username).SetPassword(o.Password).SetCleanSession(o.Clean).
		SetKeepAlive(o.KeepAlive).SetPingTimeout(math.MaxInt64).
		SetAutoReconnect(false).
		SetAutoAckDisabled(true).
		SetWriteTimeout(2 * time.Second). // writes never block; this frees a request that races with the link's end
		SetStore(noStore{}).
		SetLogger(slog.New(slog.DiscardHandler)).
		SetConnectionLostHandler(func(_ mqtt.Client, err error) { l.lost(err) }).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			// m.Ack would go through other goroutines, where a DISCONNECT overtakes it.
			l.deliver(message.Message{Topic: m.Topic(), Payload: m.Payload(), QoS: m.Qos(), Retain: m.Retained()}, m.MessageID(), m.Duplicate())
		})
	if will := o.Will; will != nil {
		options.SetBinaryWill(will.Topic, will.Payload, will.QoS, will.Retain)
	}
	c.paho = mqtt.NewClient(options)
	token := c.paho.Connect().(*mqtt.ConnectToken)
	token.Wait() // a context that ends closes the wire
	if code := token.ReturnCode(); code != packets.Accepted && code != packets.ErrNetworkError {
		return oldRefusal(code)
	}
	if err := token.Error(); err != nil {
		return cmp.Or(l.wire.in.failure(), err)
	}
	l.SessionPresent = token.SessionPresent()
	return nil
}

func (c *client3) subscribe(ctx context.Context, qos byte, _ bool, filters []string) (refused []string, err error) {
	wanted := map[string]byte{}
	for _, filter := range filters {
		wanted[filter] = qos
	}
	token := c.paho.SubscribeMultiple(wanted, nil).(*mqtt.SubscribeToken)
	if err := c.await(ctx, token); err != nil {
		return nil, err
	}
	for _, filter := range filters {
		if Code(token.Result()[filter]) >= Unspecified {
			refused = append(refused, filter)
		}
	}
	return refused, nil
}

func (c *client3) unsubscribe(ctx context.Context, filters []string) error {
	return c.await(ctx, c.paho.Unsubscribe(filters...))
}

// A token of a persistent session never completes once the link is lost.
func (c *client3) await(ctx context.Context, token mqtt.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-c.link.done:
		return c.link.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// packetConn suits paho.mqtt.golang, whose every Write is one packet.
type packetConn struct {
	*wire
	options *Options
}

func (c packetConn) Write(packet []byte) (int, error) {
	switch {
	case bytes.Equal(packet, pingPacket): // the link does its own pinging
	case packet[0] == packets.Connect<<4 && c.options.Username == "" && c.options.Password != "":
		return len(packet), c.connectWithToken(packet)
	default:
		c.send(packet)
	}
	return len(packet), nil
}

// connectWithToken adds the password that paho leaves out when there is no user
// name. MQTT 3.1.1 allows that with an empty name.
func (c packetConn) connectWithToken(packet []byte) error {
	decoded, err := packets.ReadPacket(bytes.NewReader(packet))
	if err != nil {
		return err
	}
	connect := decoded.(*packets.ConnectPacket)
	connect.UsernameFlag, connect.PasswordFlag, connect.Password = true, true, []byte(c.options.Password)
	c.Lock()
	defer c.Unlock()
	return connect.Write(c.wire)
}

// noStore keeps nothing. The library's default would keep each message that came down.
type noStore struct{}

func (noStore) Put(string, packets.ControlPacket) {}
func (noStore) Get(string) packets.ControlPacket  { return nil }
func (noStore) Del(string)                        {}
func (noStore) All() []string                     { return nil }
func (noStore) Open()                             {}
func (noStore) Close()                            {}
func (noStore) Reset()                            {}
