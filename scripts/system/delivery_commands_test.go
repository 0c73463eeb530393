//go:build system

package system

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// commandDevice keeps subscribing to its commands, as firmware does, and notes what it runs.
type commandDevice struct {
	options mqtt.Options
	away    atomic.Bool
	want    []string

	mu     sync.Mutex
	client *mqtt.Client
	ran    []string
}

func startCommandDevice(t *testing.T, g *rig.Gateway, o mqtt.Options) *commandDevice {
	d := &commandDevice{options: o}
	d.options.Timeout = time.Hour
	var running sync.WaitGroup
	running.Go(func() {
		for wake.After(t.Context(), 150*time.Millisecond) { // slower than the gateway's own reconnection
			if !d.away.Load() {
				d.serve(t.Context(), g)
			}
		}
	})
	t.Cleanup(running.Wait)
	rig.Eventually(t, o.ClientID+" to subscribe", d.isConnected)
	return d
}

func (d *commandDevice) serve(ctx context.Context, g *rig.Gateway) {
	client, err := g.Endpoint(g.Plain).TryConnect(d.options)
	if err != nil {
		return
	}
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	if err := client.Subscribe("cmd/"+d.options.ClientID+"/#", 1); err != nil && !d.options.Persistent {
		return
	}
	d.setClient(client)
	defer d.setClient(nil)
	for {
		m, err := client.Next()
		if err != nil {
			return
		}
		d.mu.Lock()
		// QoS 1 lets the gateway repeat, flagged, what this device's own acknowledgement did not reach it for.
		if !m.Dup || !slices.Contains(d.ran, string(m.Payload)) {
			d.ran = append(d.ran, string(m.Payload))
		}
		d.mu.Unlock()
	}
}

func (d *commandDevice) setClient(c *mqtt.Client) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.client = c
}

func (d *commandDevice) isConnected() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.client != nil
}

func (d *commandDevice) leave() {
	d.away.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.client != nil {
		d.client.Close()
	}
}

func (d *commandDevice) run() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.ran)
}

// commandSite is a gateway, its devices and a real upstream, with what each device should have run.
type commandSite struct {
	*rig.Gateway
	t        *testing.T
	link     *rig.Proxy
	operator *mqtt.Client
	devices  []*commandDevice
}

func newCommandSite(t *testing.T, protocol string, devices ...mqtt.Options) *commandSite {
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "max_inflight_messages 20"})
	s := &commandSite{t: t, link: rig.NewProxy(t, broker.Port.Addr()), operator: broker.Endpoint().Connect(t, mqtt.Options{ClientID: "operator", Window: 20})}
	s.Gateway = rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{s.link.Port.URL()}, UpstreamConfig: protocol + "\nmax_backoff = '100ms'"})
	for _, o := range devices {
		s.devices = append(s.devices, startCommandDevice(t, s.Gateway, o))
	}
	s.send(s.devices[0], "ready", "first", 1, true)
	s.check()
	return s
}

func (s *commandSite) send(d *commandDevice, name, payload string, qos byte, retain bool) {
	s.t.Helper()
	rig.Check(s.t, s.operator.Publish(mqtt.Message{Topic: "pulsegate/gw/cmd/" + d.options.ClientID + "/" + name, Payload: []byte(payload), QoS: qos, Retain: retain}))
	rig.Check(s.t, s.operator.Ping())
	d.want = append(d.want, payload)
}

// check waits until each device that is present has run as many commands as it was sent, and compares them.
func (s *commandSite) check() {
	s.t.Helper()
	for _, d := range s.devices {
		if d.away.Load() {
			continue
		}
		rig.Poll(rig.Patience, func() bool { return len(d.run()) >= len(d.want) })
		if ran := d.run(); !slices.Equal(ran, d.want) {
			same := 0
			for same < min(len(ran), len(d.want)) && ran[same] == d.want[same] {
				same++
			}
			s.t.Fatalf("after %d commands, %s ran %.200s, and was sent %.200s", same, d.options.ClientID, fmt.Sprint(ran[same:]), fmt.Sprint(d.want[same:]))
		}
	}
}

// flush shows that nothing more is on its way, by a command behind it all.
func (s *commandSite) flush(name string) {
	s.t.Helper()
	s.WaitUplink(report.UplinkUp)
	for i := range 2 { // the first may be ahead of the replays
		for _, d := range s.devices {
			s.send(d, "do", fmt.Sprint(name, ".", i), 1, false)
		}
		s.check()
	}
}

func (s *commandSite) outage(meanwhile func()) {
	s.link.Cut()
	s.WaitUplink(report.UplinkDown)
	meanwhile()
	s.link.Restore()
}

// failDisk makes each of the gateway's writes to a file fail, until the returned function is called.
func (s *commandSite) failDisk() (mend func()) {
	var old unix.Rlimit
	rig.Check(s.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, nil, &old))
	rig.Check(s.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: old.Max}, nil))
	return func() {
		rig.Check(s.t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &old, nil))
		s.WaitStatus("the disk works", func(status rig.Status) bool { return !status.Warns("disk_failing") && !status.Warns("commands_held") })
	}
}

func TestCommandsLastRetainedWordWinsAndNoneRunsTwice(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		s := newCommandSite(t, protocol, mqtt.Options{ClientID: "valve"})
		valve := s.devices[0]
		s.send(valve, "set", "CLOSED", 0, true)
		s.check()
		for _, position := range []string{"OPEN", "CLOSED"} {
			s.outage(func() { s.send(valve, "set", position, 0, true) })
			s.check()
		}
		s.outage(func() {
			s.send(valve, "do", "reboot", 1, true)
			for n := range 4200 {
				s.send(valve, "do", fmt.Sprint(n), 1, false)
			}
		})
		s.check()
		s.outage(func() {})
		s.flush("end")
	})
}

func TestCommandsRunOnceWhileTheDiskFails(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		s := newCommandSite(t, protocol, mqtt.Options{ClientID: "pump", Persistent: true}, mqtt.Options{ClientID: "sleeper", Persistent: true})
		pump, sleeper := s.devices[0], s.devices[1]
		mend := s.failDisk()
		for n := range 100 { // more than the broker keeps in flight
			s.send(pump, "do", fmt.Sprint("dose ", n), 1, false)
		}
		s.check()
		s.WaitStatus("the disk fails", func(status rig.Status) bool { return status.Warns("disk_failing") })

		sleeper.leave()
		rig.Eventually(t, "it has left", func() bool { return !sleeper.isConnected() })
		s.send(sleeper, "do", "wake", 1, false)
		s.send(pump, "do", "dose 10ml", 1, false)
		s.WaitStatus("commands are held", func(status rig.Status) bool { return status.Warns("commands_held") })
		s.outage(func() {})
		s.flush("failing")
		mend()
		s.Kill()
		s.Start()
		sleeper.away.Store(false)
		s.flush("end")
	})
}

func TestCommandsWaitForACleanSessionAfterARestart(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		s := newCommandSite(t, protocol, mqtt.Options{ClientID: "slow"}, mqtt.Options{ClientID: "quick"})
		slow, quick := s.devices[0], s.devices[1]
		s.Stop()
		slow.leave()
		for n := range 100 {
			s.send(slow, "do", fmt.Sprint(n), 1, n == 5)
		}
		s.send(quick, "do", "not behind them", 1, false)
		s.Start()
		s.check()
		slow.away.Store(false)
		s.flush("end")
	})
}

// Each seed is a run of commands, live and retained, among broken links, restarts, crashes and disk faults.
func TestCommandsModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			commandModel(t, seed)
		})
	}
}

func commandModel(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 14))
	s := newCommandSite(t, fmt.Sprintf("protocol = %q", []string{"5", "3.1.1"}[seed%2]),
		mqtt.Options{ClientID: "clean"}, mqtt.Options{ClientID: "lasting", Persistent: true, V5: true, Properties: mqtt.Properties{}.WithNumber(mqtt.SessionExpiry, 3600)},
		mqtt.Options{ClientID: "sleeper", Persistent: true})
	s.link.SetRTT(20 * time.Millisecond) // so that a cut loses commands and acknowledgements
	sent := 0
	burst := func() {
		for range 1 + random.IntN(6) {
			sent++
			d, payload := s.devices[random.IntN(len(s.devices))], fmt.Sprint(sent)
			if !d.options.Persistent {
				payload = fmt.Sprint("again ", random.IntN(2)) // a repeat that is meant
			}
			name := fmt.Sprint(random.IntN(2))
			s.send(d, name, payload, 1, d.options.Persistent && random.IntN(3) == 0)
		}
	}
	sleeper := s.devices[2]
	for step := range 12 {
		fault := random.IntN(6)
		t.Logf("step %d: fault %d", step, fault)
		burst()
		switch fault {
		case 0: // the link breaks under them
			time.Sleep(time.Duration(random.IntN(25)) * time.Millisecond)
			s.outage(burst)
		case 1: // the link goes silent, with the last acknowledgements on their way
			s.check()
			s.link.Blackhole()
			burst()
			s.outage(burst)
		case 2:
			s.check()
			s.Stop()
			burst()
			s.Start()
		case 3:
			s.flush(fmt.Sprint("before crash ", step))
			barrier := mqtt.Message{Topic: "barrier", Payload: fmt.Append(nil, step), QoS: 1, Retain: true} // its PUBACK waits for the disk
			rig.Check(t, s.Endpoint(s.Open).Connect(t, mqtt.Options{ClientID: "barrier"}).Publish(barrier))
			s.Kill()
			burst()
			s.Start()
		case 4:
			mend := s.failDisk()
			burst()
			s.outage(burst)
			mend()
		case 5:
			if sleeper.away.Load() {
				sleeper.away.Store(false)
			} else {
				sleeper.leave()
			}
		}
		burst()
		s.check()
	}
	sleeper.away.Store(false)
	s.outage(func() {})
	s.flush("end")
}

func TestRoutesBothWaysMakeNoEchoAndRetainTheCloudsState(t *testing.T) {
	deliveryProtocols(t, func(t *testing.T, protocol string) {
		// Mosquitto then sends a copy for each subscription that matches.
		broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "allow_duplicate_messages true"})
		cloud, operator := broker.Record("site/#"), broker.Endpoint().Connect(t, mqtt.Options{ClientID: "operator"})
		publish := func(c *mqtt.Client, topic, payload string, retain bool) {
			rig.Check(t, c.Publish(mqtt.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: retain}))
		}
		publish(operator, "site/shadow/boiler", "55", true)
		var routes string
		for _, r := range []string{"both shadow/#", "up zigbee2mqtt/#", "down zigbee2mqtt/+/set", "down zigbee2mqtt/lamp/+"} {
			direction, filter, _ := strings.Cut(r, " ")
			routes += fmt.Sprintf("[[route]]\ndirection = %q\nfilter = %q\nupstream_prefix = 'site/'\n", direction, filter)
		}
		g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: protocol, Config: routes})
		local := rig.Record(t, g.Endpoint(g.Open), "shadow/#", "zigbee2mqtt/#")
		local.Wait("shadow/boiler", 1)

		device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"})
		publish(device, "shadow/pump", "from here", true)
		publish(device, "zigbee2mqtt/lamp/set", "local toggle", false)
		cloud.Wait("site/zigbee2mqtt/lamp/set", 1)
		publish(operator, "site/zigbee2mqtt/lamp/set", "cloud toggle", false)
		publish(operator, "site/zigbee2mqtt/other", "not routed", false)
		publish(operator, "site/shadow/boiler", "60", true)
		local.Wait("shadow/boiler", 2)
		deliveryWant(t, "here", deliveryPayloads(local.Messages("#")), "55", "from here", "local toggle", "cloud toggle", "60")

		rig.Eventually(t, "a later subscriber gets the setpoint", func() bool {
			return string(rig.Record(t, g.Endpoint(g.Open), "shadow/boiler").Wait("#", 1)[0].Payload) == "60"
		})
		g.Stop()
		g.Start()
		local = rig.Record(t, g.Endpoint(g.Open), "shadow/#")
		publish(g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"}), "shadow/last", "up", false)
		cloud.Wait("site/shadow/last", 1)
		publish(operator, "site/shadow/last", "down", false)
		local.Wait("shadow/last", 2)
		deliveryWant(t, "here after a restart", slices.Sorted(slices.Values(deliveryPayloads(local.Messages("#")))), "60", "down", "from here", "up")
		cloud.Wait("site/shadow/last", 2)
		deliveryWant(t, "upstream", deliveryPayloads(cloud.Messages("#")), "55", "from here", "local toggle", "cloud toggle", "not routed", "60", "up", "down")
	})
}

func TestCommandsWaitForAKnownDeviceThatHadNotSubscribed(t *testing.T) {
	t.Parallel()
	s := newCommandSite(t, "", mqtt.Options{ClientID: "other"})
	rig.Check(t, s.Endpoint(s.Plain).Connect(t, mqtt.Options{ClientID: "known"}).Publish(mqtt.Message{Topic: "gate/known/heartbeat", QoS: 1}))
	s.Stop()
	s.send(&commandDevice{options: mqtt.Options{ClientID: "known"}}, "do", "waited", 1, false)
	s.Start()
	s.flush("behind it")
	known := startCommandDevice(t, s.Gateway, mqtt.Options{ClientID: "known"})
	known.want, s.devices = []string{"waited"}, append(s.devices, known)
	s.flush("end")
}
