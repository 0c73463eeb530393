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

func TestRigCableFaults(t *testing.T) {
	t.Parallel()
	lan, server, device := rig.NewSwitch(t), rig.NewHost(t), rig.NewHost(t)
	lan.Plug(server, "eth0", "10.0.0.1/24")
	nic := lan.Plug(device, "eth0", "10.0.0.2/24")
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Host: server, Program: rig.MosquittoDebian})
	client := rig.Endpoint{From: device, Address: broker.Port.At("10.0.0.1")}.Connect(t, mqtt.Options{ClientID: "a"})
	nic.Lose(100)
	wantNoPingResponse(t, client)
	nic.Lose(1)
	nic.Lose(0)
	rig.Check(t, client.Publish(mqtt.Message{Topic: "t", QoS: 1}))
	nic.Peer.Down()
	wantNoPingResponse(t, client)
}

func TestRigProxyFaults(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
	recorder := broker.Record("#")
	proxy := rig.NewProxy(t, broker.Port.Addr())
	through := rig.Endpoint{Address: proxy.Port.Addr()}
	client := through.Connect(t, mqtt.Options{ClientID: "a"})

	const rtt = 100 * time.Millisecond
	proxy.SetRTT(rtt)
	began := time.Now()
	rig.Check(t, client.Publish(mqtt.Message{Topic: "t", QoS: 1}))
	if took := time.Since(began); took < rtt {
		t.Errorf("a round trip took %v, want at least %v", took, rtt)
	}
	recorder.Wait("t", 1)

	proxy.Blackhole()
	wantNoPingResponse(t, client)
	proxy.Cut()
	if _, err := through.Dial(); err == nil {
		t.Error("a cut proxy took a connection")
	}
	proxy.Restore()
	through.Connect(t, mqtt.Options{ClientID: "b"})
	if broker.CPU() <= 0 || broker.RSS() < 1<<20 || broker.Descriptors() < 5 || broker.Wakeups() == 0 {
		t.Errorf("usage: CPU %v, RSS %d, %d descriptors", broker.CPU(), broker.RSS(), broker.Descriptors())
	}
}

func wantNoPingResponse(t *testing.T, client *mqtt.Client) {
	t.Helper()
	client.Timeout = 300 * time.Millisecond
	if err := client.Ping(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("ping: %v, want a timeout", err)
	}
	client.Timeout = rig.Patience
}
