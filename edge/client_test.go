package edge

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// client is an MQTT client that ends the test on any surprise.
type client struct {
	*mqtt.Client
	t testing.TB
}

func (g *gateway) connect(o mqtt.Options) client {
	g.t.Helper()
	return g.connectOver(g.dial(openPort), o)
}

func (g *gateway) connectOver(conn net.Conn, o mqtt.Options) client {
	g.t.Helper()
	o.Timeout = testTimeout
	c, err := mqtt.Connect(conn, o)
	check(g.t, err)
	return client{c, g.t}
}

func (g *gateway) v3(id string) client { return g.connect(mqtt.Options{ClientID: id, Window: 64}) }
func (g *gateway) v5(id string) client {
	return g.connect(mqtt.Options{ClientID: id, V5: true, Window: 64})
}

func (g *gateway) persistent(id string) client {
	return g.connect(mqtt.Options{ClientID: id, Persistent: true})
}

// raw is a connection to the open port that has said nothing yet.
func (g *gateway) raw() client { return g.rawOver(g.dial(openPort)) }

func (g *gateway) rawOver(conn net.Conn) client {
	return client{&mqtt.Client{Stream: mqtt.Stream{Conn: conn, Timeout: testTimeout}}, g.t}
}

func tryConnect(conn net.Conn, o mqtt.Options) error {
	_, err := mqtt.Connect(conn, o)
	return err
}

func number(id byte, value uint32) mqtt.Properties { return mqtt.Properties(nil).WithNumber(id, value) }

func msg(topic, payload string, qos byte) mqtt.Message {
	return mqtt.Message{Topic: topic, Payload: []byte(payload), QoS: qos}
}

func retainedMsg(topic, payload string, qos byte) mqtt.Message {
	return mqtt.Message{Topic: topic, Payload: []byte(payload), QoS: qos, Retain: true}
}

// publish returns once the broker has handled the messages.
func (c client) publish(messages ...mqtt.Message) client {
	c.t.Helper()
	for _, m := range messages {
		check(c.t, c.Send(m))
	}
	check(c.t, c.Drain())
	check(c.t, c.Ping())
	return c
}

func numbered(topic string, n int, qos byte) (messages []mqtt.Message, payloads []string) {
	for i := range n {
		messages, payloads = append(messages, msg(topic, fmt.Sprint(i), qos)), append(payloads, fmt.Sprint(i))
	}
	return messages, payloads
}

func (c client) subscribe(filter string, options byte) client {
	c.t.Helper()
	check(c.t, c.Subscribe(filter, options))
	return c
}

func (c client) next() mqtt.Message {
	c.t.Helper()
	m, err := c.Next()
	check(c.t, err)
	return m.Clone()
}

func (c client) expect(payloads ...string) client {
	c.t.Helper()
	for i, want := range payloads {
		if got := c.next(); string(got.Payload) != want {
			c.t.Fatalf("message %d is %.40q on %s, want %.40q", i, got.Payload, got.Topic, want)
		}
	}
	return c
}

// expectNothing shows that no message is on its way, by a round trip that would
// have to queue behind it.
func (c client) expectNothing() {
	c.t.Helper()
	check(c.t, c.Ping())
	check(c.t, c.Ping())
	c.expectSilence(time.Millisecond)
}

func (c client) expectSilence(d time.Duration) {
	c.t.Helper()
	check(c.t, c.Flush())
	c.Timeout = d
	defer func() { c.Timeout = testTimeout }()
	if m, err := c.Next(); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q on %q (%v), want silence", m.Payload, m.Topic, err)
	}
}

// leave disconnects, and returns once the broker has closed its end.
func (c client) leave() {
	c.t.Helper()
	c.WritePacket(mqtt.TypeDisconnect, nil)
	c.readToEnd()
}

// crash hangs up without DISCONNECT, and returns once the broker has too.
func (c client) crash() {
	c.t.Helper()
	check(c.t, c.Flush())
	check(c.t, c.Conn.(*net.TCPConn).CloseWrite())
	c.readToEnd()
}

// unhex reads bytes in hexadecimal, with 'text' between single quotes.
func unhex(s string) (data []byte) {
	for i, part := range strings.Split(s, "'") {
		if i%2 == 1 {
			data = append(data, part...)
		} else {
			data = append(data, must(hex.DecodeString(strings.ReplaceAll(part, " ", "")))...)
		}
	}
	return data
}

func (c client) write(packets string) client {
	c.t.Helper()
	check(c.t, c.Flush())
	must(c.Conn.Write(unhex(packets)))
	return c
}

func (c client) read(packets ...string) client {
	c.t.Helper()
	for _, want := range packets {
		header, body, err := c.ReadPacket()
		check(c.t, err)
		if got := mqtt.AppendPacket(nil, header, body); !bytes.Equal(got, unhex(want)) {
			c.t.Fatalf("got packet % x, want %s", got, want)
		}
	}
	return c
}

func (c client) readToEnd() (packets []byte) {
	c.t.Helper()
	for {
		header, body, err := c.ReadPacket()
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return packets
		}
		check(c.t, err)
		packets = mqtt.AppendPacket(packets, header, body)
	}
}

// expectEnd checks the last words of a connection that the broker closes.
func (c client) expectEnd(packets string) {
	c.t.Helper()
	if got := c.readToEnd(); !bytes.Equal(got, unhex(packets)) {
		c.t.Fatalf("the connection ended with [% x], want [%s]", got, packets)
	}
}

func expectRefusal(t testing.TB, err error, packet, code byte) {
	t.Helper()
	if want := (mqtt.Refusal{Packet: packet, Code: code}); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}
