//go:build system

package system

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestMeteredHoldsHeartbeatsButNotVerdictsOrCommands(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
	heard := broker.Record("#")
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: "metered = true\nbatch_delay = '1h'"})
	heard.WaitFor(report.StatusTopic("gw"), func(m rig.Received) bool {
		return rig.Decode[report.Status](t, m.Payload).State == report.GatewayOnline
	})
	commands, began := rig.Record(t, g.Endpoint(g.Open), "cmd/#"), time.Now()
	device := g.Endpoint(g.Plain).Connect(t, mqtt.Options{ClientID: "d"})
	for n := range 30 {
		rig.Check(t, device.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic("d"), Payload: fmt.Append(nil, n), QoS: 1}))
	}
	sent := time.Now()
	heard.Wait(report.DeviceTopic("gw", "d"), 1)
	rig.Check(t, broker.Endpoint().Connect(t, mqtt.Options{ClientID: "cloud"}).Publish(mqtt.Message{Topic: "pulsegate/gw/cmd/d/do", Payload: []byte("x"), QoS: 1, Retain: true}))
	commands.Wait("cmd/d/do", 1)
	if early := len(heard.Messages("gate/#")); early > 0 {
		t.Fatalf("%d heartbeats were not held", early)
	}

	// What is held is on disk, and goes with the next connection.
	g.Kill()
	g.Start()
	held := heard.Wait(mqtt.HeartbeatTopic("d"), 30)
	uplinkInOrder(t, held, 30)
	for _, m := range held {
		ms, _ := strconv.ParseInt(m.Properties.User("pg-time"), 10, 64)
		if at := time.UnixMilli(ms); at.Before(began.Add(-time.Second)) || at.After(sent.Add(time.Second)) || m.Properties.User("pg-id") == "" {
			t.Fatalf("%q has the time %v and the id %q", m.Payload, at, m.Properties.User("pg-id"))
		}
	}
}

func TestUplinkBytesAreWhatTheInterfaceCarries(t *testing.T) {
	t.Parallel()
	n := newBadNetwork(t, 0)
	n.box.Nft("table ip count { counter both {}; chain in { type filter hook input priority 0; iifname eth0 counter name both; }; chain out { type filter hook output priority 0; oifname eth0 counter name both; }; }")
	rig.StartNameServer(t, n.cloud, "10.0.0.53", rig.DNSAnswer{Addresses: []string{"10.0.0.1"}})
	g := rig.StartGateway(t, rig.GatewayOptions{
		Host: n.box, Upstream: []string{"mqtts://broker.test"}, UpstreamConfig: fmt.Sprintf("ca_file = %q\nmetered = true\nbatch_delay = '1ms'", n.caFile),
		Wrapper: rig.UsingNameServers(t, "10.0.0.53"), HTTP: true,
	})
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"})
	for i := range 50 {
		rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/d/with-an-alias", Payload: make([]byte, 100), QoS: 1}))
		n.heard.Wait("gate/d/with-an-alias", i+1)
	}
	var ours, kernels float64
	agree := rig.Poll(rig.Patience, func() bool {
		kernels, _ = strconv.ParseFloat(regexp.MustCompile(`bytes (\d+)`).FindStringSubmatch(n.box.Run("nft", "list", "counter", "ip", "count", "both"))[1], 64)
		ours = g.Metric("pulsegate_uplink_bytes_total")
		return ours > 0.95*kernels && ours < 1.05*kernels
	})
	if !agree {
		t.Errorf("the gateway counts %.0f bytes, and the kernel %.0f", ours, kernels)
	}
}
