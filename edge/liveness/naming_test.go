package liveness_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
)

// client connects as a device that its client id names.
func (w *world) client(id, willTopic, willPayload string) *node {
	n := w.Device(id, 0)
	n.Proven = false
	if willTopic != "" {
		n.Will = &message.Message{Topic: willTopic, Payload: []byte(willPayload)}
	}
	return n.Connect()
}

func (w *world) wantRoster(want ...string) {
	w.t.Helper()
	if got := w.Judge.Names(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.t.Fatalf("the roster is %q, want %q", got, want)
	}
}

func TestEachProductIsOneRow(t *testing.T) {
	for _, c := range []struct{ id, will, last, birth, name string }{
		{"DVES_9CF9D1", "tele/tasmota_9CF9D1/LWT", "Offline", "Online", "tasmota_9CF9D1"},
		{"DVES_9CF9D1", "plug/tele/LWT", "Offline", "Online", "plug"},
		{"porch-a1b2c3d4e5f6", "porch/status", "offline", "online", "porch"},
		{"porch-a1b2c3d4e5f6", "home/porch/status", "offline", "online", "porch"},
		{"shelly1-98CDAC2F6A2B", "shellies/shelly1-98CDAC2F6A2B/online", "false", "true", "shelly1-98CDAC2F6A2B"},
		{"shellyplus1-a8032ab", "shellyplus1-a8032ab/online", "false", "true", "shellyplus1-a8032ab"},
		{"shellyplus1-a8032ab", "garage/online", "false", "true", "shellyplus1-a8032ab"},
		{"mqttjs_0a1b2c3d", "zigbee2mqtt/bridge/state", `{"state":"offline"}`, `{"state":"online"}`, "zigbee2mqtt"},
		{"mqttjs_0a1b2c3d", "zigbee2mqtt/bridge/state", "offline", "online", "zigbee2mqtt"},
		{"Homie-5ccf7f", "homie/car/$state", "lost", "ready", "car"},
		{"x", "homie/5/car/$state", "lost", "init", "car"},
		{"4Ffk2Lq9ZmXw7Rt1Yb8Nc3", "homeassistant/status", "offline", "online", "homeassistant"},
		{"mqttjs_77", "apps/logger/lwt", "dead", "up", "logger"},
		{"pump-7", "site/status", "offline", "online", "pump-7"},
	} {
		w := newWorld(t, Config{})
		n := w.client(c.id, c.will, c.last)
		n.Publish(c.will, c.birth)
		w.Run(10 * time.Minute)
		n.Kill()
		w.Run(5 * second)
		w.wantRoster(c.name)
		w.wantOf(c.name, "online crashed")

		n.Connect().Publish(c.will, c.birth)
		w.Run(10 * time.Minute)
		n.Publish(c.will, c.last)
		n.Close(edge.EndedByDisconnect)
		w.Run(5 * second)
		w.wantOf(c.name, "online crashed online left")
	}
}

func TestTasmotaIsJudgedByItsTelemetry(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.client("DVES_1", "", "") // as an earlier version knew it
	w.Run(time.Minute)
	w.Restart(second)
	n.Will = &message.Message{Topic: "tele/plug/LWT", Payload: []byte("Offline")}
	n.Connect().Publish("tele/plug/LWT", "Online")
	for range 5 {
		w.Run(5 * time.Minute)
		n.Publish("tele/plug/STATE", "{}")
		n.Publish("tele/plug/SENSOR", "{}")
	}
	w.Run(8 * time.Minute)
	w.wantRoster("plug")
	w.wantOf("plug", "online hung")
}

func TestZigbee2MQTT(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.client("mqttjs_1", "zigbee2mqtt/bridge/state", `{"state":"offline"}`)
	start := func() {
		n.Publish("zigbee2mqtt/bridge/state", `{"state":"online"}`)
		n.Publish("zigbee2mqtt/bridge/info", `{}`)
		n.Publish("zigbee2mqtt/door", `{"contact":true}`)
		n.Publish("zigbee2mqtt/hall/lamp/availability", `{"state": "online"}`)
	}
	start()
	w.client("4Ffk2Lq9ZmXw7Rt1Yb8Nc3", "", "").Publish("zigbee2mqtt/door/set", "{}")
	w.Devices[1].Close(edge.EndedByDisconnect)
	w.Run(3 * day)
	w.wantRoster("zigbee2mqtt", "door", "hall%2Flamp")
	n.Publish("zigbee2mqtt/door/availability", `{"state":"offline"}`)
	w.Run(second)
	n.Kill()
	w.Run(time.Hour)
	n.ClientID = "mqttjs_2"
	n.Connect()
	start()
	w.Run(time.Hour)
	w.wantOf("zigbee2mqtt", "online crashed online")
	w.wantOf("hall%2Flamp", "online hub_down online")
	w.wantOf("door", "online reported_offline")
	n.Publish("zigbee2mqtt/door/availability", "online")
	w.Run(second)
	w.wantOf("door", "online reported_offline online")
	w.wantIncidents("hub_down zigbee2mqtt 1 over")
}

func TestSparkplug(t *testing.T) {
	w := newWorld(t, Config{})
	for _, name := range []string{"n1", "n2"} {
		n := w.client("client-"+name, "spBv1.0/plant/NDEATH/"+name, "\x08\x01")
		n.Publish("spBv1.0/plant/NBIRTH/"+name, "\x08")
		n.Publish("spBv1.0/plant/DBIRTH/"+name+"/plc", "\x08")
		n.Publish("spBv1.0/plant/DDATA/"+name+"/plc", "\x08")
	}
	w.Run(time.Hour)
	w.redial(w.Devices...)
	w.Restart(second)
	w.Run(time.Hour)
	w.wantRoster("n1", "n2", "plc", "plant:n2:plc")
	w.Devices[1].Publish("spBv1.0/plant/DDEATH/n2/plc", "\x08")
	w.Devices[0].Publish("spBv1.0/plant/NDEATH/n1", "\x08")
	w.Devices[0].Kill()
	w.Run(time.Minute)
	w.wantOf("n1", "online left")
	w.wantOf("plc", "online hub_down")
	w.wantOf("plant:n2:plc", "online reported_offline")
}

func TestESPHomeInDeepSleep(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.client("probe-a1b2c3", "probe/status", "offline")
	for range 30 {
		n.Publish("probe/status", "online")
		w.Run(10 * second)
		n.Publish("probe/status", "offline")
		n.Close(edge.EndedByDisconnect)
		w.Run(10 * time.Minute)
		n.Connect()
	}
	n.Close(edge.EndedByEOF)
	w.wantOf("probe", "online left online")
	w.Run(10 * time.Minute)
	w.wantOf("probe", "online left online silent")
}

func TestDeviceThatMakesUpItsClientIDLeavesNoGhosts(t *testing.T) {
	for _, firstBeat := range []time.Duration{0, 20 * second} {
		w := newWorld(t, Config{})
		n := w.Device("meter", 0)
		n.Proven = false
		for i := range 10 {
			n.ClientID = fmt.Sprintf("ESP8266Client-%x", 0xa000+i)
			n.Connect()
			w.Run(firstBeat)
			for range 5 {
				n.Publish("gate/meter/heartbeat", "")
				w.Run(30 * second)
			}
			n.Close(edge.EndedByEOF)
			w.Run(2 * second)
		}
		w.wantOf("meter", "online")
		w.Run(5 * second)
		w.wantRoster("meter")
		w.wantOf("meter", "online crashed")
		for name := range w.Told {
			if story := w.Story(name); name != "meter" && (story != "online" || len(w.Told) > 2) {
				t.Fatalf("%s was reported %q", name, story)
			}
		}
	}
}

func TestHubThatMakesUpItsClientIDLeavesNoGhosts(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("hub", 0)
	n.Proven = false
	for i := range 5 {
		n.ClientID = fmt.Sprint("bridge-", i)
		n.Connect()
		for range 10 {
			n.Publish("gate/a/heartbeat", "")
			n.Publish("gate/b/heartbeat", "")
			w.Run(10 * second)
		}
		n.Close(edge.EndedByEOF)
	}
	w.Run(time.Minute)
	w.wantRoster("a", "b", "bridge-4")
	w.wantOf("a", "online hub_down")
	for i := range 4 {
		w.wantOf(fmt.Sprint("bridge-", i), "online")
	}
}

func TestOperatorsRules(t *testing.T) {
	w := newWorld(t, Config{
		HeartbeatTopics: []string{"alive/{device}", "old/+/ping"},
		Rules: []rules.Rule{
			{Topic: "lora/{parent}/{device}/state", Offline: []string{"gone"}},
			{Topic: "modbus/{device}/up", Parent: "rs485", Heartbeat: true},
		},
	})
	lora, modbus, plain, old := w.client("lora-1", "", ""), w.client("serial", "", ""), w.client("c7", "", ""), w.client("legacy", "", "")
	lora.Publish("lora/mast/tank/state", "ok")
	lora.Publish("lora/mast/gate/state", "ok")
	for range 10 {
		modbus.Publish("modbus/meter/up", "1")
		plain.Publish("alive/fan", "1")
		old.Publish("old/x/ping", "1")
		w.Run(10 * second)
	}
	lora.Publish("lora/mast/gate/state", " Gone\n")
	modbus.Kill()
	w.Run(5 * second)
	w.wantRoster("mast", "tank", "gate", "rs485", "meter", "fan", "legacy")
	w.wantOf("gate", "online reported_offline")
	w.wantOf("rs485", "online crashed")
	w.wantOf("meter", "online hub_down")
}

func TestHubThatInventsNamesDoesNotCrowdOutOthers(t *testing.T) {
	w := newWorld(t, Config{MaxDevices: 100})
	before := w.fleet("before", 5, 10*second)
	hub := w.client("hub", "", "")
	for i := range 2000 {
		hub.Publish(fmt.Sprint("gate/x", i, "/heartbeat"), "")
		w.Run(20 * time.Millisecond)
		for n := range 10 * (i % 1000 / 999 * 100) {
			hub.Publish(fmt.Sprint("gate/burst", n, "/heartbeat"), "")
		}
		if i%100 == 50 {
			w.Device(fmt.Sprint("after", i), 10*second).Connect()
		}
	}
	w.want("online", append(before, w.Devices[6:]...)...)
	if warnings := w.Judge.Warnings(w.Now); len(w.Judge.Names()) > 101 || w.Judge.Held() > 500 || !strings.Contains(warnings[0].Message, "from hub") {
		t.Fatalf("%d devices, %d things in memory, and the warnings %v", len(w.Judge.Names()), w.Judge.Held(), warnings)
	}
}

func TestWarningNamesTheHubThatHasUsedItsShare(t *testing.T) {
	w := newWorld(t, Config{})
	hub := w.client("mast", "", "")
	for i := range 11_000 {
		hub.Publish(fmt.Sprint("gate/x", i, "/heartbeat"), "")
	}
	other := w.Device("other", second).Connect()
	w.Run(second)
	w.want("online", other)
	if got := w.Judge.Warnings(w.Now); len(got) != 1 || !strings.HasPrefix(got[0].Message, "the hub mast has reached its own bound") {
		t.Fatalf("the warnings are %v", got)
	}
}

func TestHubHasLessRoomForLongNames(t *testing.T) {
	w := newWorld(t, Config{})
	hub := w.client("hub", "", "")
	for i := range 5000 {
		hub.Publish(fmt.Sprintf("gate/%0240d/heartbeat", i), "")
	}
	w.Run(second)
	if rows := len(w.Judge.Names()); rows < 1000 || rows > 1005 || len(w.Judge.Warnings(w.Now)) != 1 {
		t.Fatalf("%d rows, and the warnings %v", rows, w.Judge.Warnings(w.Now))
	}
}

func TestOfflineMessageIsLeftThoughTheConnectionStaysOpen(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.client("DVES_1", "tele/plug/LWT", "Offline")
	for _, payload := range []string{"Online", "Offline", "Online"} {
		n.Publish("tele/plug/LWT", payload)
		w.Run(10 * time.Minute)
	}
	w.wantOf("plug", "online left online")
}

func TestDeviceWithItsOwnConnectionFollowsTheParentThatItsTopicNames(t *testing.T) {
	w := newWorld(t, Config{Rules: []rules.Rule{{Topic: "via/{parent}/{device}", Heartbeat: true}}})
	w.fleet("other", 2, 10*second)
	mast, n := w.Device("mast", time.Minute).Connect(), w.Device("tank", 0).Connect()
	for range 19 {
		w.Run(10 * second)
		n.Publish("via/mast/tank", "")
	}
	mast.Unpowered, n.Unpowered = true, true
	w.Run(time.Hour)
	w.want("online silent", mast)
	w.want("online hub_down", n)
}
