//go:build system

package system

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func deliveryProtocols(t *testing.T, test func(t *testing.T, protocol string)) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, fmt.Sprintf("protocol = %q", protocol))
		})
	}
}

func deliveryConnections(broker *rig.Mosquitto) int {
	return strings.Count(broker.Output(), " as pulsegate-gw ")
}

func deliveryPayloads(messages []rig.Received) (texts []string) {
	for _, m := range messages {
		texts = append(texts, string(m.Payload))
	}
	return texts
}

func deliveryWant(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %.300q, want %.300q", what, got, want)
	}
}

func TestDeliveryOversizeImagesHoldUpNothingAndArriveOnceTheyMay(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "max_packet_size 131072"})
		heard := broker.Record("gate/#")
		g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: protocol})
		camera, meter := g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "camera"}), g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "meter"})
		image := make([]byte, 200_000)
		for i := range 25 {
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(image)
			image[0] = byte(i)
			rig.Check(t, camera.Publish(mqtt.Message{Topic: "gate/camera/image", Payload: image, QoS: 1}))
		}
		for round := range 2 {
			for n := range 100 {
				rig.Check(t, meter.Send(mqtt.Message{Topic: "gate/meter/heartbeat", Payload: fmt.Append(nil, 100*round+n), QoS: 1}))
			}
			rig.Check(t, meter.Drain())
			g.WaitStatus("the images are set aside", func(s rig.Status) bool { return s.Buffer.Messages == 0 && s.Buffer.DeadLetters == 25 })
			heard.Wait("gate/meter/heartbeat", 100*(round+1))
			g.Stop()
			g.Start()
			meter = g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "meter"})
		}
		uplinkInOrder(t, heard.Messages("gate/meter/heartbeat"), 200)
		if n := deliveryConnections(broker); n > 10 {
			t.Errorf("it took %d connections", n)
		}

		g.Stop()
		broker.Terminate()
		broker.Options.Config = ""
		broker.Start()
		heard = broker.Record("gate/camera/image")
		g.Start()
		for i, m := range heard.Wait("#", 25) {
			if int(m.Payload[0]) != i {
				t.Fatalf("image %d came as number %d", m.Payload[0], i)
			}
		}
	})
}

func TestDeliveryMendedACLNeedsNoCommand(t *testing.T) {
	t.Parallel()
	const allowed = "topic readwrite gate/#\ntopic readwrite pulsegate/#\ntopic read logs/#\n"
	acl := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "acl"), allowed)
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "acl_file " + acl})
	heard := broker.Record("gate/#", "logs/#", "pulsegate/gw/events")
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, Config: `
[[route]]
direction = "up"
filter = "logs/#"
[[route]]
direction = "up"
filter = "gate/#"`})
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d", Window: 50})
	send := func(topic string, from, to int) {
		for n := from; n < to; n++ {
			rig.Check(t, device.Send(mqtt.Message{Topic: topic, Payload: fmt.Append(nil, n), QoS: 1, Retain: true}))
		}
		rig.Check(t, device.Drain())
	}
	send("logs/d", 0, 1)
	send("gate/d/n", 0, 20)
	uplinkInOrder(t, heard.Wait("gate/d/n", 20), 20)
	send("logs/d", 1, 500)
	g.WaitStatus("they are set aside", func(s rig.Status) bool { return s.Buffer.DeadLetters == 500 && s.Warns("upstream_refuses") })
	heard.WaitFor("pulsegate/gw/events", func(m rig.Received) bool { return rig.Decode[rig.Event](t, m.Payload).Topic == "logs/d" })

	rig.WriteFile(t, acl, allowed+"topic write logs/#\n")
	broker.Reload()
	send("logs/d", 500, 600)
	g.WaitStatus("they are delivered", func(s rig.Status) bool { return s.Buffer.DeadLetters == 0 && !s.Warns("upstream_refuses") })
	heard.WaitFor("logs/d", func(m rig.Received) bool { return string(m.Payload) == "599" })
	uplinkInOrder(t, heard.Messages("logs/d"), 600)
	deliveryWant(t, "retained", deliveryPayloads(broker.Record("logs/d").Wait("#", 1)), "599")
}

func TestDeliveryControlCharacterInAPropertyCostsNoConnection(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
	heard := broker.Record("gate/#")
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}})
	device := g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "d", V5: true})
	const userProperty = 0x26
	properties := mqtt.Properties(mqtt.AppendString(mqtt.AppendString([]byte{userProperty}, "fw"), "1.2.3\n"))
	for n := range 45 {
		rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/d/heartbeat", Payload: fmt.Append(nil, n), QoS: 1, Properties: properties}))
	}
	uplinkInOrder(t, heard.Wait("#", 45), 45)
	if n := deliveryConnections(broker); n != 1 {
		t.Errorf("it took %d connections", n)
	}
}

func TestDeliveryRestoresAnUpstreamThatLostEverything(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
		rig.Check(t, broker.Endpoint().Connect(t, mqtt.Options{ClientID: "operator"}).Publish(mqtt.Message{Topic: "orders/limit", Payload: []byte("from the cloud"), QoS: 1, Retain: true}))
		link, heard := rig.NewProxy(t, broker.Port.Addr()), broker.Record("#")
		g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL()}, UpstreamConfig: protocol, Config: `
[[route]]
direction = "up"
filter = "gate/#"
[[route]]
direction = "down"
filter = "#"
local_prefix = "gate/d/"
upstream_prefix = "orders/"`})
		rig.Record(t, g.Endpoint(g.Open), "gate/d/limit").Wait("#", 1)
		device := g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "d"})
		retain := func(name, payload string) {
			rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/d/" + name, Payload: []byte(payload), QoS: 1, Retain: true}))
		}
		retain("heartbeat", "alive")
		retain("door", "shut")
		heard.Wait("pulsegate/gw/devices/d", 1)
		g.WaitStatus("it drains", func(s rig.Status) bool { return s.Buffer.Messages == 0 })
		deliveryWant(t, "at first", deliveryPayloads(heard.Wait("gate/#", 2)), "alive", "shut")

		link.Cut()
		broker.Kill()
		retain("door", "open")
		broker.Start()
		heard = broker.Record("#")
		link.Restore()
		deliveryWant(t, "restored", deliveryPayloads(heard.Wait("gate/#", 2)), "alive", "open")
		late := broker.Record("#")
		if verdict := rig.Decode[rig.Verdict](t, late.Wait("pulsegate/gw/devices/d", 1)[0].Payload); verdict.State != report.Online {
			t.Errorf("the verdict is %+v", verdict)
		}
		retain("last", "end")
		late.Wait("gate/d/last", 1)
		deliveryWant(t, "retained", slices.Sorted(slices.Values(deliveryPayloads(late.Messages("gate/#")))), "alive", "end", "open")
	})
}
