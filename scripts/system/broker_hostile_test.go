//go:build system

package system

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/hostile"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const megabyte = 1e6

// bystander is a device that connects, subscribes, retains and publishes, again
// and again. It returns its longest wait for an answer.
func bystander(t rig.T, g *rig.Gateway) (stop func() (longestPing, longestAck time.Duration)) {
	ctx, cancel := context.WithCancel(context.Background())
	var ping, ack time.Duration
	timed := func(longest *time.Duration, f func() error) error {
		began := time.Now()
		err := f()
		*longest = max(*longest, time.Since(began))
		return err
	}
	visit := func(n int) error {
		c, err := g.As("good").TryConnect(mqtt.Options{ClientID: "c", V5: true, Persistent: true})
		if err != nil {
			return err
		}
		defer c.Close()
		state := mqtt.Message{Topic: fmt.Sprint("gate/good/state", n%50), Payload: []byte(fmt.Sprint(n)), QoS: 1, Retain: true}
		err = errors.Join(c.Subscribe("cmd/good/#", 1), timed(&ack, func() error { return c.Publish(state) }))
		for i := 0; i < 20 && err == nil && wake.After(ctx, 10*time.Millisecond); i++ {
			err = timed(&ping, c.Ping)
		}
		return errors.Join(err, c.Disconnect())
	}
	var running sync.WaitGroup
	running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			if err := visit(n); err != nil {
				t.Errorf("the well-behaved device: %v", err)
				return
			}
		}
	})
	return func() (time.Duration, time.Duration) {
		cancel()
		running.Wait()
		return ping, ack
	}
}

func hostileDevice(g *rig.Gateway, percent int) *hostile.Device {
	return &hostile.Device{Name: "bad", Dial: g.As("bad").Dial, Random: rand.New(rand.NewPCG(1, 2)), Percent: percent}
}

// The uplink is down, so that all that is published stays.
func startBesideHostile(t rig.T, wrapper ...string) *rig.Gateway {
	rig.RaiseFileLimit(t, 16_000)
	return rig.StartGateway(t, rig.GatewayOptions{
		Identities: []string{"good", "bad"}, Shared: []string{"fleet"}, Upstream: []string{"mqtt://127.0.0.1:1"}, Wrapper: wrapper,
		Config: "[[access]]\nusers = [\"fleet\"]\nsubscribe = [\"site/#\"]",
	})
}

// The acts that cost little time. BenchmarkHostileDevice has them all.
func TestOneDeviceStaysWithin64MB(t *testing.T) {
	t.Parallel()
	for _, act := range hostile.Acts {
		if !slices.Contains([]string{"large retained", "deep retained", "deep filters", "retained replay", "frozen subscribers"}, act.Name) {
			continue
		}
		t.Run(act.Name, func(t *testing.T) {
			g := startBesideHostile(t)
			stop, bad := bystander(t, g), hostileDevice(g, 100)
			defer bad.Close()
			act.Do(bad)
			stop()
			if peak := g.PeakRSS(); peak > 64*megabyte {
				t.Errorf("the gateway grew to %.0f MB", float64(peak)/megabyte)
			}
		})
	}
}

func TestHeldBackDeviceIsNamedAndRevokingItFreesAll(t *testing.T) {
	t.Parallel()
	g := startBesideHostile(t)
	events := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "events"})
	rig.Check(t, events.Subscribe("pulsegate/+/events", 0))
	c := g.As("bad").Connect(t, mqtt.Options{ClientID: "c", V5: true})
	for i := 0; c.Publish(mqtt.Message{Topic: fmt.Sprint("gate/bad/", i), Payload: make([]byte, 250_000), QoS: 1, Retain: true}) == nil; i++ {
	}
	awaitEvent := func(kind string) {
		for named := false; !named; {
			event, err := events.Next()
			rig.Check(t, err)
			named = bytes.Contains(event.Payload, []byte(kind)) && bytes.Contains(event.Payload, []byte(`"device":"bad"`))
		}
	}
	awaitEvent(`"type":"limited"`)
	if status := g.Run("status"); !strings.Contains(status, "bad is being held back") {
		t.Errorf("status says:\n%s", status)
	}
	g.WaitOutput("holding a device back")
	g.Run("key", "revoke", "bad")
	if left := sysCount(t, g, "retained messages/count"); left != 0 {
		t.Errorf("%d retained messages are left", left)
	}
	awaitEvent(`"cause":"retained_removed"`)
}

func reportHostile(b *testing.B, g *rig.Gateway, stop func() (time.Duration, time.Duration)) {
	ping, ack := stop()
	b.ReportMetric(float64(g.PeakRSS())/megabyte, "peak-MB")
	b.ReportMetric(ping.Seconds()*1000, "worst-ping-ms")
	b.ReportMetric(ack.Seconds()*1000, "worst-puback-ms")
}

// BenchmarkHostileDevice gives the gateway's peak memory under each act, and the
// longest that another device waits. Run it with -benchtime 1x.
func BenchmarkHostileDevice(b *testing.B) {
	for _, act := range hostile.Acts {
		b.Run(act.Name, func(b *testing.B) {
			g := startBesideHostile(b)
			stop, bad := bystander(b, g), hostileDevice(g, 100)
			defer bad.Close()
			act.Do(bad)
			time.Sleep(time.Second) // for what it has sent and not waited for
			reportHostile(b, g, stop)
		})
	}
}

// BenchmarkFrozenSubscribers has five local programs stop reading 100 KB frames, each its own.
func BenchmarkFrozenSubscribers(b *testing.B) {
	g := startBesideHostile(b)
	stop, local := bystander(b, g), g.Endpoint(g.Open)
	for i := range 5 {
		rig.Check(b, local.Connect(b, mqtt.Options{ClientID: fmt.Sprint(i), Persistent: i%2 == 0}).Subscribe(fmt.Sprint("frames/", i), byte(i%2)))
	}
	camera := local.Connect(b, mqtt.Options{ClientID: "camera", Window: 16})
	for i := range 3000 {
		rig.Check(b, camera.Send(mqtt.Message{Topic: fmt.Sprint("frames/", i%5), Payload: make([]byte, 100_000), QoS: 1}))
	}
	rig.Check(b, camera.Drain())
	reportHostile(b, g, stop)
}

// BenchmarkSmallBoxBesideHostileDevice has 2,000 devices buffer a million heartbeats
// in a cgroup of 128 MB, and then stay through every act. It needs root.
func BenchmarkSmallBoxBesideHostileDevice(b *testing.B) {
	const devices, beats = 2000, 500
	g := startBesideHostile(b, rig.NewCgroup(b, 128*megabyte).Wrapper()...)
	var fleet []*mqtt.Client
	for i := range devices {
		beat := mqtt.NewHeartbeats(1, i)
		c := g.As("fleet").Connect(b, mqtt.Options{
			ClientID: beat.Device, Persistent: true, Window: beats, Will: &mqtt.Message{Topic: "gate/" + beat.Device + "/will", Payload: []byte("gone")},
		})
		rig.Check(b, c.Subscribe("cmd/"+beat.Device+"/#", 1))
		for range beats {
			rig.Check(b, c.Send(beat.Next(1)))
		}
		rig.Check(b, c.Flush())
		fleet = append(fleet, c)
	}
	for _, c := range fleet {
		rig.Check(b, c.Drain())
	}
	stop, bad := bystander(b, g), hostileDevice(g, 100)
	for _, act := range hostile.Acts {
		act.Do(bad)
		bad.Close()
		g.Try("devices", "forget", "bad") // which fails if the act left nothing
	}
	reportHostile(b, g, stop)
	for _, c := range fleet {
		rig.Check(b, c.Ping())
	}
	if waiting := g.Status().Buffer.Messages; waiting < devices*beats {
		b.Errorf("only %d messages wait", waiting)
	}
}

// inventNames connects n times on the shared key, each time under a new name.
func inventNames(t rig.T, g *rig.Gateway, n int, use func(c *mqtt.Client, id string) error) {
	const workers = 64 // so that they share their waits for the disk
	var running sync.WaitGroup
	for w := range workers {
		running.Go(func() {
			for i := w; i < n; i += workers {
				id := fmt.Sprint("leaked-", i)
				c, err := g.As("fleet").TryConnect(mqtt.Options{ClientID: id, Persistent: true})
				if err == nil {
					err = use(c, id)
				}
				if err != nil {
					t.Errorf("%s: %v", id, err)
					return
				}
			}
		})
	}
	running.Wait()
}

// subscribeAndLeave takes that many filters, each deeper than the last.
func subscribeAndLeave(filters int) func(*mqtt.Client, string) error {
	return func(c *mqtt.Client, id string) (err error) {
		for f := range filters {
			err = errors.Join(err, c.Subscribe(fmt.Sprint("cmd/", id, "/", f, strings.Repeat("/+", f*10)), 1))
		}
		return errors.Join(err, c.Disconnect())
	}
}

// BenchmarkLeakedClientIDs gives the gateway's peak memory while a holder of a shared
// key makes up a name at each connect, as a fleet that sleeps also seems to. It also gives
// how many of the sessions are kept, and the peak of the next start. Run it with -benchtime 1x.
func BenchmarkLeakedClientIDs(b *testing.B) {
	var mu sync.Mutex
	var open []*mqtt.Client
	for _, leak := range []struct {
		name string
		n    int
		use  func(*mqtt.Client, string) error
	}{
		{"0 filters", 60_000, subscribeAndLeave(0)},
		{"1 filter", 60_000, subscribeAndLeave(1)},
		{"6 filters", 10_000, subscribeAndLeave(6)},
		{"common filter", 30_000, func(c *mqtt.Client, _ string) error { return errors.Join(c.Subscribe("site/all", 1), c.Disconnect()) }},
		{"unnamed filter", 30_000, func(c *mqtt.Client, id string) error {
			return errors.Join(c.Subscribe("site/of-"+id, 1), c.Disconnect())
		}},
		{"queues", 4000, func(c *mqtt.Client, id string) error {
			own := mqtt.Message{Topic: "gate/" + id + "/x", Payload: make([]byte, 20_000), QoS: 1}
			err := c.Subscribe(own.Topic, 1)
			_ = c.Send(own) // it leaves before the message is back
			return errors.Join(err, c.Disconnect())
		}},
		{"connected", 9900, func(c *mqtt.Client, id string) error {
			mu.Lock()
			open = append(open, c)
			mu.Unlock()
			return c.Subscribe("cmd/"+id+"/#", 1)
		}},
	} {
		b.Run(leak.name, func(b *testing.B) {
			g := startBesideHostile(b)
			stop := bystander(b, g)
			inventNames(b, g, leak.n, leak.use)
			reportHostile(b, g, stop)
			g.Stop()
			for _, c := range open {
				_ = c.Close()
			}
			g.Start()
			b.ReportMetric(float64(g.PeakRSS())/megabyte, "restart-MB")
			b.ReportMetric(float64(sysCount(b, g, "clients/total")), "sessions")
		})
	}
}

func sysCount(t rig.T, g *rig.Gateway, name string) int {
	counter := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "counter"})
	rig.Check(t, counter.Subscribe("$SYS/broker/"+name, 0))
	m, err := counter.Next()
	rig.Check(t, err)
	count, err := strconv.Atoi(string(m.Payload))
	rig.Check(t, err)
	return count
}

// BenchmarkHubWithInventedNames has a Zigbee2MQTT bridge announce 15,000 devices, and die.
func BenchmarkHubWithInventedNames(b *testing.B) {
	g := startBesideHostile(b)
	stop, state := bystander(b, g), mqtt.Message{Topic: "zigbee2mqtt/bridge/state", Payload: []byte("offline"), QoS: 1, Retain: true}
	hub := g.Endpoint(g.Open).Connect(b, mqtt.Options{ClientID: "hub", Window: 100, Will: new(state)})
	state.Payload = []byte("online")
	rig.Check(b, hub.Publish(state))
	for i := range 15_000 {
		state.Topic = fmt.Sprint("zigbee2mqtt/lamp-", i, "/availability")
		rig.Check(b, hub.Send(state))
	}
	rig.Check(b, hub.Drain())
	time.Sleep(5 * time.Second) // for the verdicts, here and below
	b.ReportMetric(float64(g.PeakRSS())/megabyte, "alive-MB")
	rig.Check(b, hub.Close())
	time.Sleep(10 * time.Second)
	reportHostile(b, g, stop)
}
