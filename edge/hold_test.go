package edge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// The rates' accuracy is tested in package throttle, without a clock. These
// tests show that they are applied, and what they must not cause.

func kilobytes(topic string, n int) (messages []mqtt.Message, payloads []string) {
	for i := range n {
		payloads = append(payloads, fmt.Sprintf("%1000d", i))
		messages = append(messages, msg(topic, payloads[i], 0))
	}
	return messages, payloads
}

func (c client) flood(messages []mqtt.Message) {
	for _, m := range messages {
		check(c.t, c.Send(m))
	}
	check(c.t, c.Flush())
}

func TestRatesSlowDownAndDropNothing(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]Limits{
		"incoming": {IncomingRate: 40_000}, "outgoing": {OutgoingRate: 40_000}, "device": {DeviceRate: 40_000},
		"both incoming": {DeviceRate: 40_000, IncomingRate: 45_000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			s, first, second := g.v3("s").subscribe("gate/#", 0), g.device("plc", "first"), g.device("plc", "second")
			g.reconfigure(func(c *Config) { c.Limits = limits })
			messages, payloads := kilobytes("gate/plc/x", 40)
			start := time.Now()
			first.flood(messages[:20])
			s.expect(payloads[:20]...)
			second.flood(messages[20:])
			s.expect(payloads[20:]...)
			if took := time.Since(start); took < 700*time.Millisecond {
				t.Fatalf("40 KB took %v at 40 KB/s", took)
			}
		})
	}
}

func TestFloodStarvesNobodyAndEndsWithAReload(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]Limits{"incoming": {IncomingRate: 1000}, "outgoing": {OutgoingRate: 1000}, "device": {DeviceRate: 1000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			bulk, beats := g.v3("bulk").subscribe("flood", 0), g.v3("beats").subscribe("beat", 0)
			flooder, device := g.v3("flooder"), g.v3("device")
			g.reconfigure(func(c *Config) { c.Limits = limits })
			messages, payloads := kilobytes("flood", 90) // more than the test's timeout at this rate
			flooder.flood(messages)
			for range 2 {
				device.publish(msg("beat", "alive", 0))
				beats.expect("alive")
			}
			g.reconfigure(func(c *Config) { c.Limits = Limits{} })
			bulk.expect(payloads...)
		})
	}
}

func TestOutgoingRateHoldsThePublisherInsteadOfDropping(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, flooder, device := g.v3("s").subscribe("#", 0), g.v3("seen"), g.v3("device")
	g.reconfigure(func(c *Config) { c.Limits = Limits{OutgoingRate: 1000, MaxQueued: 200} })
	messages, payloads := kilobytes("t", 400)
	flooder.flood(messages)
	g.seen.await(t, "held true")
	device.publish(msg("gate/device/heartbeat", "beat", 0), msg("gate/device/heartbeat", "beat", 0))
	equal(t, "heartbeats", len(g.backlog()), 2)
	g.reconfigure(func(c *Config) { c.Limits.OutgoingRate = 500_000 })
	for len(payloads) > 0 {
		if m := s.next(); m.Topic == "t" {
			equal(t, "payload", string(m.Payload), payloads[0])
			payloads = payloads[1:]
		}
	}
}

func TestHeldClientOutlivesItsKeepalive(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{IncomingRate: 1}))
	c := g.connect(mqtt.Options{ClientID: "seen", KeepAlive: 1})
	messages, _ := kilobytes("t", 5)
	c.flood(messages)
	c.expectSilence(1600 * time.Millisecond)
	c.write("c0 00").read("d0 00") // though it is stuck behind the rest
	g.reconfigure(func(c *Config) { c.Limits = Limits{} })
	g.seen.await(t, "held true", "held false")
	equal(t, "publishes", strings.Count(g.seen.String(), "published"), 5)
	c.write("82 06 0001 0001't' 00").read("90 03 0001 00") // and no second answer
}

func TestHeldClientThatHasLeftLosesNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, c := g.v3("s").subscribe("t", 0), g.connect(mqtt.Options{ClientID: "c", KeepAlive: 1})
	messages, payloads := kilobytes("t", 1000)
	g.reconfigure(func(c *Config) { c.Limits = Limits{IncomingRate: 100} })
	c.flood(messages)
	check(t, c.Disconnect())
	time.Sleep(1500 * time.Millisecond) // past the time for a PINGRESP
	g.reconfigure(func(c *Config) { c.Limits = Limits{} })
	s.expect(payloads...)
	equal(t, "bytes still read ahead", g.inspect(func() bool { return g.ledger.Used(ledger.ReadAhead) != 0 }), false)
}

func TestTakeoverKeepsWhatAHeldConnectionSent(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, old := g.v3("s").subscribe("t", 0), g.v3("seen")
	g.reconfigure(func(c *Config) { c.Limits = Limits{DeviceRate: 1} })
	old.write("30 07 0001't' 'last' e0 00")
	g.seen.await(t, "held true")
	g.v3("seen")
	s.expect("last")
	g.seen.await(t, "closed by disconnect")
}

// With this much memory, one listener's clients have room for two of the largest packets.
const twoUploads = 4 << 20

func TestLargePacketsWaitForMemory(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{Memory: twoUploads}))
	packet := mqtt.AppendPacket(nil, 0x32, append(unhex("0001't' 0001"), make([]byte, 1<<18-100)...))
	var clients []client
	for i := range 4 {
		clients = append(clients, g.v3(fmt.Sprint(i)))
		must(clients[i].Conn.Write(packet[:len(packet)-1]))
		eventually(t, "the upload", func() bool {
			return g.inspect(func() bool {
				return g.ledger.Used(ledger.Uploads) == int64(min(i+1, 2)*len(packet)) && len(g.transfers.uploads) == max(i-1, 0)
			})
		})
	}
	g.v3("small").publish(msg("t", "x", 1))
	clients[0].Close()
	for _, c := range clients[1:] {
		c.write("00").read("40 02 0001")
	}
	equal(t, "still running", g.inspect(func() bool { return g.ledger.Used(ledger.Uploads) > 0 }), false)
}

func TestDeviceRateOutlastsAConnection(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{DeviceRate: 40_000}))
	messages, _ := kilobytes("t", 8) // less than can be saved up
	start := time.Now()
	for range 5 {
		g.v3("c").publish(messages...).leave()
	}
	if took := time.Since(start); took < 700*time.Millisecond {
		t.Fatalf("40 KB took %v at 40 KB/s", took)
	}
	g.skip(time.Minute)
	eventually(t, "the rate to be forgotten", func() bool { return g.inspect(func() bool { return g.rates.devices.Len() == 0 }) })
}

func TestStalledLargePacketsMakeWay(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{Memory: twoUploads}))
	packet := mqtt.AppendPacket(nil, 0x32, append(unhex("0001't' 0001"), make([]byte, 1<<18-100)...))
	for i := range 2 {
		must(g.v3(fmt.Sprint(i)).Conn.Write(packet[:len(packet)-1]))
	}
	eventually(t, "the uploads", func() bool {
		return g.inspect(func() bool { return g.ledger.Used(ledger.Uploads) == int64(2*len(packet)) })
	})
	c := g.v3("c")
	g.reconfigure(func(c *Config) { c.Limits.ConnectTimeout = time.Millisecond })
	must(c.Conn.Write(packet))
	c.read("40 02 0001")
	equal(t, "connections", g.Stats().Connections < 3, true)
}
