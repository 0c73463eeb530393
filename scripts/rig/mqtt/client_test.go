package mqtt_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"testing"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startBroker returns a way to connect to a broker written by others.
func startBroker(t *testing.T, admit bool) func(mqtt.Options) (*mqtt.Client, error) {
	broker := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)})
	if admit {
		check(t, broker.AddHook(new(auth.AllowHook), nil))
	}
	listener := listeners.NewTCP(listeners.Config{Address: "127.0.0.1:0"})
	check(t, broker.AddListener(listener))
	check(t, broker.Serve())
	t.Cleanup(func() { _ = broker.Close() })
	return func(o mqtt.Options) (*mqtt.Client, error) {
		conn, err := net.Dial("tcp", listener.Address())
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return mqtt.Connect(conn, o)
	}
}

func TestPipelinedMessagesComeBackWhole(t *testing.T) {
	for _, v5 := range []bool{false, true} {
		for qos := range byte(3) {
			connect := startBroker(t, true)
			subscriber, err := connect(mqtt.Options{ClientID: "sub", V5: v5})
			check(t, err)
			check(t, subscriber.Subscribe("t", qos))
			publisher, err := connect(mqtt.Options{ClientID: "pub", V5: v5, Window: 4})
			check(t, err)

			sizes := []int{0, 1, 120, 128, 300, 16384, 70000}
			properties := mqtt.Properties{}.WithNumber(mqtt.PayloadFormat, 1).WithUser("a", "1").WithUser("b", "2")
			for _, size := range sizes {
				payload := bytes.Repeat([]byte("x"), size)
				check(t, publisher.Send(mqtt.Message{Topic: "t", Payload: payload, QoS: qos, Properties: properties}))
			}
			check(t, publisher.Drain())
			if want := len(sizes) * int(min(qos, 1)); publisher.Acked() != want {
				t.Errorf("v5 %v, QoS %d: %d acknowledged, want %d", v5, qos, publisher.Acked(), want)
			}
			for _, size := range sizes {
				m, err := subscriber.Next()
				check(t, err)
				if m.Topic != "t" || m.QoS != qos || len(m.Payload) != size || v5 != (m.Properties.User("b") == "2") {
					t.Errorf("v5 %v, QoS %d, size %d: got %q, QoS %d, size %d", v5, qos, size, m.Topic, m.QoS, len(m.Payload))
				}
			}
		}
	}
}

func TestRefusalCarriesItsCode(t *testing.T) {
	_, err := startBroker(t, false)(mqtt.Options{ClientID: "a", V5: true})
	if want := (mqtt.Refusal{Packet: mqtt.TypeConnack, Code: 0x86}); !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestHeartbeatsAreSeededNumberedJSON(t *testing.T) {
	beats, again, other := mqtt.NewHeartbeats(1, 7), mqtt.NewHeartbeats(1, 7), mqtt.NewHeartbeats(2, 7)
	for want := range 1000 {
		payload := beats.Next(0).Payload
		if seq, ok := mqtt.HeartbeatSeq(payload); !ok || seq != want || !json.Valid(payload) || len(payload) < 85 || len(payload) > 110 {
			t.Fatalf("heartbeat %d is %s", want, payload)
		}
		if !bytes.Equal(payload, again.Next(0).Payload) || bytes.Equal(payload, other.Next(0).Payload) {
			t.Fatalf("heartbeat %d does not follow its seed", want)
		}
	}
}
