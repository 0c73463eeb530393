package mqtt

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"time"
)

// Options say how a client connects.
type Options struct {
	ClientID           string
	V5                 bool   // MQTT 5 in place of 3.1.1
	Persistent         bool   // resume the session, and keep it afterwards
	KeepAlive          uint16 // seconds; the caller does the pinging
	Username, Password string
	Will               *Message
	Properties         Properties
	// Window is how many publishes may await acknowledgement: 1 by default, and
	// never more than the broker's Receive Maximum.
	Window int
	// Timeout bounds each read and write: 30 s by default.
	Timeout time.Duration
	// ManualAck leaves it to the caller to acknowledge messages.
	ManualAck bool
}

// Connect sends CONNECT and waits for CONNACK. It closes conn if that fails.
func Connect(conn net.Conn, o Options) (*Client, error) {
	c := &Client{
		Stream: Stream{Conn: conn, Timeout: cmp.Or(o.Timeout, 30*time.Second)},
		v5:     o.V5, manualAck: o.ManualAck, window: max(o.Window, 1),
	}
	c.WritePacket(TypeConnect, o.ConnectBody())
	if err := c.readConnack(); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("connect as %q: %w", o.ClientID, err)
	}
	return c, nil
}

func (c *Client) readConnack() error {
	body, err := c.await(TypeConnack)
	if err != nil {
		return err
	}
	f := fields{rest: body}
	c.SessionPresent = f.take(1)[0]&1 != 0
	if code := f.take(1)[0]; code != 0 {
		return Refusal{TypeConnack, code}
	}
	if c.v5 {
		c.Connack = append(c.Connack, f.properties()...)
	}
	if limit, ok := c.Connack.Number(ReceiveMaximum); ok {
		c.window = min(c.window, int(limit))
	}
	return f.err
}

// ConnectBody returns the body of the CONNECT packet.
func (o Options) ConnectBody() []byte {
	const cleanStart, will, willRetain, password, username = 0x02, 0x04, 0x20, 0x40, 0x80
	flags := flagIf(!o.Persistent, cleanStart) | flagIf(o.Username != "", username) | flagIf(o.Password != "", password)
	if o.Will != nil {
		flags |= will | o.Will.QoS<<3 | flagIf(o.Will.Retain, willRetain)
	}
	body := append(AppendString(nil, "MQTT"), 4+flagIf(o.V5, 1), flags)
	body = binary.BigEndian.AppendUint16(body, o.KeepAlive)
	if o.V5 {
		if _, set := o.Properties.Number(SessionExpiry); o.Persistent && !set {
			o.Properties = o.Properties.WithNumber(SessionExpiry, math.MaxUint32)
		}
		body = o.Properties.appendTo(body)
	}
	body = AppendString(body, o.ClientID)
	if o.Will != nil {
		if o.V5 {
			body = o.Will.Properties.appendTo(body)
		}
		body = AppendString(AppendString(body, o.Will.Topic), string(o.Will.Payload))
	}
	for _, credential := range []string{o.Username, o.Password} {
		if credential != "" {
			body = AppendString(body, credential)
		}
	}
	return body
}
