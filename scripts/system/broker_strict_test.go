//go:build system

package system

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// wantNoPacket fails on any packet, as Paho Java and MQTT-C do on one that they
// have not asked for. It reports whether the connection is still open.
func wantNoPacket(t *testing.T, c *mqtt.Client, wait time.Duration) (open bool) {
	t.Helper()
	c.Timeout = wait
	header, body, err := c.ReadPacket()
	if err == nil {
		t.Fatalf("the broker sent packet %#02x [% x] unasked", header, body)
	}
	c.Timeout = rig.Patience
	return errors.Is(err, os.ErrDeadlineExceeded)
}

func TestLateClientIsSentNothingUnasked(t *testing.T) {
	t.Parallel()
	// It has a host of its own, since a client on the box itself is not probed.
	site, host := newVerdictSite(t, ""), rig.NewHost(t)
	site.lan.Plug(host, "eth0", "10.1.0.2/24")
	remote := site.g.As("apm")
	remote.From, remote.Address = host, site.g.PSK.At("10.1.0.1")
	c := remote.Connect(t, mqtt.Options{ClientID: "plc", KeepAlive: 8})
	rig.Eventually(t, "its period to be learned", func() bool {
		rig.Check(t, c.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic("plc")}))
		wantNoPacket(t, c, verdictPeriod)
		return site.g.Devices()["plc"].PeriodMS > 0
	})
	// It is late for its heartbeat, and then for its keepalive.
	if wantNoPacket(t, c, rig.Patience) {
		t.Error("its keepalive did not expire")
	}
}

func TestThrottledClientIsSentNothingUnasked(t *testing.T) {
	t.Parallel()
	const keepalive = 4
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}, Config: "[limits]\nincoming_rate = \"1KB\""})
	c := g.As("plc").Connect(t, mqtt.Options{ClientID: "c", KeepAlive: keepalive})
	for range 60 {
		rig.Check(t, c.Send(mqtt.Message{Topic: "gate/plc/reading", Payload: make([]byte, 1000)}))
	}
	rig.Check(t, c.Flush())
	if !wantNoPacket(t, c, keepalive*time.Second) {
		t.Fatal("it was closed while it was held")
	}
	// A PINGREQ is answered from behind the backlog, and not again when its turn comes.
	rig.Check(t, c.Ping())
	g.Options.Config = ""
	g.Reload()
	c.WritePacket(mqtt.TypeSubscribe, append(mqtt.AppendString([]byte{0, 1}, "cmd/plc/#"), 0))
	if header, _, err := c.ReadPacket(); err != nil || header != mqtt.TypeSuback {
		t.Fatalf("got packet %#02x (%v), want SUBACK", header, err)
	}
}
