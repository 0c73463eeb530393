//go:build system

package system

import (
	"fmt"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	paho3 "github.com/eclipse/paho.mqtt.golang"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Three real clients flood with a short keepalive while a device sends heartbeats.
func TestBrokerThrottlesByReload(t *testing.T) {
	t.Parallel()
	const rate, lineSize, linesEach = 100_000, 1000, 600
	for _, setting := range []string{"incoming_rate", "outgoing_rate"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}})
			var arrived, beats atomic.Int64
			rig.Follow(t, g.Endpoint(g.Open), "flood", func(mqtt.Message) { arrived.Add(1) })
			rig.Follow(t, g.Endpoint(g.Open), "gate/#", func(mqtt.Message) { beats.Add(1) })
			device := g.As("plc").Connect(t, mqtt.Options{ClientID: "c", KeepAlive: 10})
			flooder := brokerPaho3(t, paho3.NewClientOptions().AddBroker(g.Open.URL()).SetClientID("paho").
				SetKeepAlive(4*time.Second).SetPingTimeout(4*time.Second))
			g.Options.Config = fmt.Sprintf("[limits]\n%s = \"100KB\"", setting)
			g.Reload()

			line := strings.Repeat("x", lineSize-len("flood")-5) // so the packet is lineSize
			for _, version := range []string{"mqttv31", "mqttv311"} {
				cmd := newBrokerCLI(t, g.Open, "-V", version).cmd("mosquitto_pub", "-k 5 -l -t flood")
				cmd.Stdin = strings.NewReader(strings.Repeat(line+"\n", linesEach))
				rig.Start(t, cmd)
			}
			for range linesEach {
				flooder.Publish("flood", 0, false, line)
			}
			rig.Eventually(t, "the flood", func() bool { return arrived.Load() > 50 })
			start, before := time.Now(), arrived.Load()
			for sent := int64(1); time.Since(start) < 10*time.Second; sent++ {
				rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/plc/heartbeat"}))
				rig.Within(t, 3*time.Second, "a heartbeat amid the flood", func() bool { return beats.Load() == sent })
				time.Sleep(500 * time.Millisecond)
			}
			measured := float64((arrived.Load()-before)*lineSize) / time.Since(start).Seconds()
			t.Logf("%.0f bytes a second", measured)
			if math.Abs(measured/rate-1) > 0.05 {
				t.Errorf("%.0f bytes a second, want %d", measured, rate)
			}
			for name, verdict := range g.Devices() {
				if verdict.State == report.Failed {
					t.Errorf("%s is %s: %s", name, verdict.State, verdict.Cause)
				}
			}

			g.Options.Config = ""
			g.Reload()
			rig.Eventually(t, "the whole flood", func() bool { return arrived.Load() == 3*linesEach })
			if !flooder.IsConnectionOpen() {
				t.Error("the throttled client lost its connection")
			}
		})
	}
}

func TestBrokerOutlastsItsOwnFreeze(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{})
	client := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "c", KeepAlive: 2})
	g.Freeze()
	time.Sleep(5 * time.Second)
	g.Thaw()
	g.Status()
	rig.Check(t, client.Ping())
}

func TestBrokerRefusesLargePacketsFromTheirHeader(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Config: "[limits]\nmax_message = \"1KB\""})
	for range 100 {
		client := g.Endpoint(g.Open).Connect(t, mqtt.Options{V5: true})
		_, err := client.Conn.Write([]byte{mqtt.TypePublish, 0xff, 0xff, 0xff, 0x7f})
		rig.Check(t, err)
		_, err = client.Next()
		brokerExpectText(t, fmt.Sprint(err), mqtt.Refusal{Packet: mqtt.TypeDisconnect, Code: 0x95}.Error())
	}
	if peak := g.PeakRSS(); peak > 100<<20 {
		t.Errorf("the gateway grew to %d bytes", peak)
	}
	result := rig.Try(t, newBrokerCLI(t, g.Open).cmd("mosquitto_pub", "-q 1 -t t -m "+strings.Repeat("x", 1000)))
	if result.Code == 0 {
		t.Error("mosquitto_pub got a message past the limit")
	}
}

func TestBrokerOutlivesRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{})
	endpoint := g.Endpoint(g.Open)
	first := endpoint.Connect(t, mqtt.Options{ClientID: "first"})
	limit := func(n uint64) {
		rig.Check(t, unix.Prlimit(g.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: 200}, nil))
	}

	// Silent connections make way, and the gateway keeps some for itself.
	limit(200)
	for range 300 {
		conn, err := endpoint.Dial()
		rig.Check(t, err)
		defer conn.Close()
	}
	endpoint.Connect(t, mqtt.Options{ClientID: "second"})
	g.WaitStatus("the warning", func(s rig.Status) bool { return s.Warns("descriptors_exhausted") })

	// With none at all, accept fails with EMFILE.
	limit(3)
	waiting, err := endpoint.Dial()
	rig.Check(t, err)
	g.WaitOutput("too many open files")
	before := g.CPU()
	time.Sleep(time.Second)
	if used := g.CPU() - before; used > 200*time.Millisecond {
		t.Errorf("the gateway spun for %v", used)
	}
	rig.Check(t, first.Ping())
	limit(200)
	client, err := mqtt.Connect(waiting, mqtt.Options{ClientID: "third"})
	rig.Check(t, err)
	defer client.Close()
	rig.Check(t, client.Publish(mqtt.Message{Topic: "gate/third/x", QoS: 1}))
}

// BenchmarkBrokerReconnect has 5,000 reference devices, all on one address and
// one identity, dial at the same moment. None may need a second try.
func BenchmarkBrokerReconnect(b *testing.B) {
	const devices = 5000
	rig.RaiseFileLimit(b, 2*devices+1000)
	g := rig.StartGateway(b, rig.GatewayOptions{Shared: []string{"apm"}})
	var slowest time.Duration
	before := g.CPU()
	for b.Loop() {
		conns := make([]net.Conn, devices)
		var group errgroup.Group
		var ready sync.WaitGroup
		ready.Add(1)
		for i := range conns {
			group.Go(func() error {
				ready.Wait()
				client, err := g.As("apm").TryConnect(mqtt.Options{ClientID: mqtt.DeviceName(i), Persistent: true, KeepAlive: 60})
				if err == nil {
					conns[i] = client.Conn
				}
				return err
			})
		}
		start := time.Now()
		ready.Done()
		rig.Check(b, group.Wait())
		slowest = max(slowest, time.Since(start))
		for _, conn := range conns {
			conn.Close()
		}
	}
	b.ReportMetric(slowest.Seconds(), "s-until-all-back")
	b.ReportMetric(float64((g.CPU()-before).Microseconds())/float64(b.N*devices), "gateway-µs/device")
	b.ReportMetric(float64(g.PeakRSS())/1e6, "peak-MB")
}
