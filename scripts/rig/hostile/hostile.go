// Package hostile plays a device that has a good key and is as greedy as MQTT
// allows. It keeps to its own topics, and every act is bounded.
package hostile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Device is for one goroutine. Being refused or cut off is part of each act, so
// none fails.
type Device struct {
	Name   string
	Dial   func() (net.Conn, error)
	Random *rand.Rand
	// Percent scales how often each act repeats itself.
	Percent int

	open []*mqtt.Client
	ids  int
}

// Act is one way to be greedy.
type Act struct {
	Name string
	Do   func(*Device)
}

// Acts lists them all.
var Acts = []Act{
	{"sessions", (*Device).leakSessions},
	{"connections", (*Device).leakConnections},
	{"images", (*Device).sendImages},
	{"large retained", func(d *Device) { d.retain(200, "", 250_000) }},
	{"deep retained", func(d *Device) { d.retain(4000, strings.Repeat("/x", 120), 1) }},
	{"retained replay", (*Device).replayRetained},
	{"retained churn", (*Device).churnRetained},
	{"deep filters", (*Device).subscribeDeep},
	{"repeated filters", (*Device).repeatFilters},
	{"overlapping filters", (*Device).overlapFilters},
	{"frozen subscribers", (*Device).freezeSubscribers},
	{"fan-out", (*Device).fanOut},
	{"half packets", (*Device).sendHalves},
	{"wills", (*Device).leaveWills},
	{"aliases", (*Device).setAliases},
	{"unreleased", (*Device).neverRelease},
	{"long queue", (*Device).leaveLongQueue},
	{"properties", (*Device).sendProperties},
	{"near misses", (*Device).missNarrowly},
	{"floods", (*Device).flood},
}

// Close ends the connections that acts have left open.
func (d *Device) Close() {
	for _, c := range d.open {
		_ = c.Close()
	}
	d.open = nil
}

// A client that the broker has stopped reading gives up after this long.
const timeout = 2 * time.Second

func (d *Device) times(n int) int { return max(n*d.Percent/100, 1) }

func (d *Device) topic(format string, args ...any) string {
	return "gate/" + d.Name + "/" + fmt.Sprintf(format, args...)
}

// command is a topic that it may subscribe to, and on which nothing comes.
func (d *Device) command(format string, args ...any) string {
	return "cmd/" + d.Name + "/" + fmt.Sprintf(format, args...)
}

func (d *Device) payload(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(d.Random.Uint32()), byte(d.Random.Uint32())}).Read(data)
	return data
}

// connect uses a new client id, and returns nil if it is refused.
func (d *Device) connect(o mqtt.Options) *mqtt.Client {
	conn, err := d.Dial()
	if err != nil {
		return nil
	}
	d.ids++
	o.ClientID, o.Timeout = fmt.Sprint(d.Name, "-", d.ids), timeout
	c, err := mqtt.Connect(conn, o)
	if err != nil {
		_ = conn.Close()
		return nil
	}
	d.open = append(d.open, c)
	return c
}

// each runs f on up to n new connections, and stops after some have been refused.
func (d *Device) each(n int, o mqtt.Options, f func(*mqtt.Client)) {
	for refused := 0; n > 0 && refused < 20; n-- {
		c := d.connect(o)
		if c == nil {
			refused++
			continue
		}
		f(c)
	}
}

// send publishes what next returns n times. It passes over refusals.
func (d *Device) send(n int, next func(i int) mqtt.Message) {
	d.each(1, mqtt.Options{V5: true, Window: 1000}, func(c *mqtt.Client) {
		for i := range n {
			err := c.Send(next(i))
			if _, refused := errors.AsType[mqtt.Refusal](err); err != nil && !refused {
				return
			}
		}
		_ = c.Drain()
		_ = c.Ping()
	})
}

func subscribeAll(c *mqtt.Client, filters []string, qos byte) error {
	body := []byte{0, 1}
	for _, filter := range filters {
		body = append(mqtt.AppendString(body, filter), qos)
	}
	c.WritePacket(mqtt.TypeSubscribe, body)
	return c.Flush()
}

func (d *Device) leakSessions() {
	d.each(d.times(15_000), mqtt.Options{Persistent: true}, func(c *mqtt.Client) {
		_ = c.Subscribe(d.topic("command"), 1)
		_ = c.Disconnect()
		d.open = d.open[:len(d.open)-1]
	})
	d.send(1, func(int) mqtt.Message { return mqtt.Message{Topic: d.topic("command"), Payload: []byte("x"), QoS: 1} })
}

func (d *Device) leakConnections() { d.each(d.times(10_000), mqtt.Options{}, func(*mqtt.Client) {}) }

func (d *Device) sendImages() {
	image := d.payload(250_000)
	d.send(d.times(400), func(i int) mqtt.Message {
		return mqtt.Message{Topic: d.topic("image"), Payload: image, QoS: byte(i % 2)}
	})
}

func (d *Device) retain(n int, suffix string, size int) {
	payload := d.payload(size)
	d.send(d.times(n), func(i int) mqtt.Message {
		return mqtt.Message{Topic: d.topic("r/%d%s", i, suffix), Payload: payload, QoS: byte(i % 2), Retain: true}
	})
}

func (d *Device) replayRetained() {
	d.retain(60_000, "", 8)
	d.each(d.times(20), mqtt.Options{Persistent: true}, func(c *mqtt.Client) { _ = c.Subscribe(d.topic("#"), 1) })
}

func (d *Device) churnRetained() {
	d.send(d.times(200_000), func(i int) mqtt.Message {
		return mqtt.Message{Topic: d.topic("churn/%0100d", i/2), Payload: make([]byte, 1-i%2), Retain: true}
	})
}

func (d *Device) subscribeDeep() {
	d.each(1, mqtt.Options{Persistent: true}, func(c *mqtt.Client) {
		for i := range d.times(4000) {
			_ = c.Subscribe(d.command("%d%s/#", i, strings.Repeat("/+", 120)), 1)
		}
	})
}

func (d *Device) repeatFilters() {
	d.retain(20_000, "", 8)
	filters := slices.Repeat([]string{d.topic("#")}, d.times(10_000))
	d.each(d.times(20), mqtt.Options{Persistent: d.Random.IntN(2) == 0}, func(c *mqtt.Client) {
		for range 4 {
			_ = subscribeAll(c, filters, 1)
		}
	})
	d.send(1, func(int) mqtt.Message { return mqtt.Message{Topic: d.topic("x")} })
}

// zerosAndWildcards returns the nth filter that selects 0/0/0 and so on.
func zerosAndWildcards(n, levels int) string {
	return strings.Join(strings.Split(strings.ReplaceAll(fmt.Sprintf("%0*b", levels, n), "1", "+"), ""), "/")
}

func (d *Device) overlapFilters() {
	const levels = 12
	var filters []string
	for i := range d.times(1 << levels) {
		filters = append(filters, d.topic("%s/#", zerosAndWildcards(i, levels)))
	}
	d.each(4, mqtt.Options{}, func(c *mqtt.Client) { _ = subscribeAll(c, filters, 0) })
	d.send(d.times(1000), func(i int) mqtt.Message { return mqtt.Message{Topic: d.topic("%s%d", strings.Repeat("0/", levels), i)} })
}

func (d *Device) freezeSubscribers() {
	n := 0
	d.each(8, mqtt.Options{Persistent: d.Random.IntN(2) == 0}, func(c *mqtt.Client) {
		_ = c.Subscribe(d.topic("frames/%d", n), byte(n%2))
		n++
	})
	frame := d.payload(100_000)
	d.send(d.times(1200), func(i int) mqtt.Message {
		return mqtt.Message{Topic: d.topic("frames/%d", i%8), Payload: frame, QoS: 1}
	})
}

func (d *Device) fanOut() {
	d.each(d.times(1000), mqtt.Options{}, func(c *mqtt.Client) { _ = c.Subscribe(d.topic("all"), 0) })
	frame := d.payload(250_000)
	d.send(d.times(1000), func(i int) mqtt.Message {
		return mqtt.Message{Topic: d.topic("all"), Payload: frame[:1+i%20/19*249_000]}
	})
}

func (d *Device) sendHalves() {
	packet := mqtt.AppendPacket(nil, mqtt.TypePublish, append(mqtt.AppendString(nil, d.topic("half")), make([]byte, 250_000)...))
	d.each(d.times(1000), mqtt.Options{}, func(c *mqtt.Client) {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(5 * time.Millisecond))
		_, _ = c.Conn.Write(packet[:1+d.Random.IntN(len(packet)-1)])
	})
}

func (d *Device) leaveWills() {
	will := &mqtt.Message{Topic: d.topic("will"), Payload: d.payload(60_000), QoS: 1, Properties: mqtt.Properties(nil).WithNumber(mqtt.WillDelay, 3600)}
	options := mqtt.Options{V5: true, Will: will, Properties: mqtt.Properties(nil).WithNumber(mqtt.SessionExpiry, 7200)}
	d.each(d.times(1000), options, func(c *mqtt.Client) {
		if d.Random.IntN(2) == 0 {
			_ = c.Close()
		}
	})
}

func (d *Device) setAliases() {
	long := d.topic("%s", strings.Repeat("x", 60_000))
	d.each(d.times(40), mqtt.Options{V5: true}, func(c *mqtt.Client) {
		for alias := range uint32(32) {
			_ = c.Send(mqtt.Message{Topic: fmt.Sprint(long, alias), Properties: mqtt.Properties(nil).WithNumber(mqtt.TopicAlias, alias+1)})
		}
		_ = c.Ping()
	})
}

func (d *Device) neverRelease() {
	d.each(d.times(10), mqtt.Options{Persistent: d.Random.IntN(2) == 0}, func(c *mqtt.Client) {
		for id := range d.times(60_000) {
			c.WritePacket(mqtt.TypePublish|2<<1, binary.BigEndian.AppendUint16(mqtt.AppendString(nil, d.topic("two")), uint16(id+1)))
		}
		_ = c.Flush()
	})
}

// leaveLongQueue starts clean on a shared queue that any of many absent members could inherit.
func (d *Device) leaveLongQueue() {
	join := func(c *mqtt.Client) {
		_ = c.Subscribe("$share/g/"+d.topic("queued"), 1)
		_ = c.Disconnect()
	}
	first := d.ids
	d.each(1, mqtt.Options{Persistent: true}, join)
	d.send(d.times(40_000), func(int) mqtt.Message { return mqtt.Message{Topic: d.topic("queued"), QoS: 1} })
	d.each(d.times(2000), mqtt.Options{Persistent: true}, join)
	last := d.ids
	d.ids = first
	d.connect(mqtt.Options{})
	d.ids = last
}

// sendProperties sends as many as a packet holds, to subscribers that take only small packets.
func (d *Device) sendProperties() {
	small := mqtt.Options{V5: true, Properties: mqtt.Properties(nil).WithNumber(mqtt.MaximumPacketSize, 100)}
	d.each(d.times(500), small, func(c *mqtt.Client) { _ = c.Subscribe(d.topic("properties"), 0) })
	many := bytes.Repeat(mqtt.Properties(nil).WithUser("", ""), d.times(50_000))
	d.send(3, func(int) mqtt.Message { return mqtt.Message{Topic: d.topic("properties"), Properties: many} })
}

// missNarrowly has filters that fail only at their last level, and wills that fall due together.
func (d *Device) missNarrowly() {
	var filters []string
	for i := range d.times(1000) {
		filters = append(filters, d.topic("%s%s/never", zerosAndWildcards(i, 10), strings.Repeat("/+", 110)))
	}
	d.each(1, mqtt.Options{}, func(c *mqtt.Client) { _ = subscribeAll(c, filters, 0) })
	options := mqtt.Options{V5: true, Properties: mqtt.Properties(nil).WithNumber(mqtt.SessionExpiry, 1)}
	for i := range d.times(50) {
		options.Will = &mqtt.Message{Topic: d.topic("%s%d", strings.Repeat("0/", 120), i), Properties: mqtt.Properties(nil).WithNumber(mqtt.WillDelay, 1)}
		d.each(1, options, func(c *mqtt.Client) { _ = c.Close() })
	}
	d.send(d.times(100), func(i int) mqtt.Message { return mqtt.Message{Topic: d.topic("%s%d", strings.Repeat("0/", 120), i)} })
}

// flood has many connections write at once.
func (d *Device) flood() {
	beat := mqtt.AppendPacket(nil, mqtt.TypePublish, append(mqtt.AppendString(nil, d.topic("flood")), 'x'))
	burst := bytes.Repeat(append(beat, mqtt.TypePingreq, 0), d.times(2000))
	var clients []*mqtt.Client
	d.each(d.times(500), mqtt.Options{}, func(c *mqtt.Client) { clients = append(clients, c) })
	for _, c := range clients {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(timeout))
		_, _ = c.Conn.Write(burst)
	}
	for _, c := range clients {
		_ = c.Subscribe(d.command("done"), 0)
	}
}
