package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestBufferOfTheFirstReleaseOpensWhole(t *testing.T) {
	written := time.Date(2027, time.January, 2, 11, 17, 0, 0, time.UTC)
	frozen, err := os.ReadFile("../../testdata/0.1.0/buffer.db")
	rig.Check(t, err)
	b := newBox(t)
	rig.WriteFile(t, filepath.Join(b.Dir, "buffer.db"), string(frozen))
	b.configure("[[listener]]\naddress = '127.0.0.1:0'\nsecurity = 'plain'\naccess = 'all'")
	// The second start reads what the first made of it.
	b.start(clocktest.Boot(1, written.Add(time.Hour)))
	b.stop()
	b.start(clocktest.Boot(2, written.Add(2*time.Hour)))
	if b.warns("buffer_damaged") {
		t.Error("it was taken for damaged")
	}

	var backlog, refused []control.Message
	rig.Check(t, b.Export(t.Context(), collect(&backlog)))
	backlog = slices.DeleteFunc(backlog, func(m control.Message) bool { return m.Topic != "gate/pump/flow" })
	if len(backlog) != 100 {
		t.Errorf("the backlog has %d of 100 messages", len(backlog))
	}
	for i, m := range backlog {
		if m.Device != "pump" || *m.Payload != fmt.Sprint(i+1) || m.Time.Sub(written).Abs() > time.Minute {
			t.Fatalf("message %d is %+v", i+1, m)
		}
	}
	rig.Check(t, b.DeadLetters(t.Context(), collect(&refused)))
	if len(refused) != 1 || refused[0].ID != "e8ok1sjie:10" || refused[0].Topic != "gate/camera/image" || len(refused[0].PayloadBase64) != 5000 {
		t.Errorf("the refused messages are %.200v", refused)
	}

	for _, name := range []string{"boiler", "pump"} {
		device, err := b.Device(t.Context(), name)
		rig.Check(t, err)
		failed := func(v control.Verdict) bool { return v.State == "failed" && v.Cause == "silent" }
		if !slices.ContainsFunc(append(device.History, device.Verdict), failed) {
			t.Errorf("the roster has lost that %s fell silent: %+v", name, device)
		}
	}

	open := rig.Endpoint{Address: b.Gateway.Status().Listeners[1].Address}
	expect := func(c *mqtt.Client, want string) {
		t.Helper()
		m, err := c.Next()
		rig.Check(t, err)
		if got := fmt.Sprintf("%s %s qos=%d retain=%t", m.Topic, m.Payload, m.QoS, m.Retain); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	valve := open.Connect(t, mqtt.Options{ClientID: "valve", Persistent: true})
	expect(valve, "cmd/valve/set open qos=1 retain=false")
	expect(valve, "cmd/valve/set close qos=2 retain=false")
	panel := open.Connect(t, mqtt.Options{ClientID: "panel"})
	rig.Check(t, panel.Publish(mqtt.Message{Topic: "cmd/valve/set", Payload: []byte("stop"), QoS: 1}))
	expect(valve, "cmd/valve/set stop qos=1 retain=false")
	for filter, want := range map[string]string{"config/#": "config/valve 42", "gate/+/state": "gate/boiler/state on"} {
		rig.Check(t, panel.Subscribe(filter, 1))
		expect(panel, want+" qos=1 retain=true")
	}
}
