//go:build system

package system

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// trickle has each device publish about once a second, on its own timer, until
// its connection ends or stop is called. It counts the acknowledgements.
func (s *bufferSite) trickle(acknowledged *atomic.Int64) (stop func()) {
	const period = 1100 * time.Millisecond
	var stopped atomic.Bool
	var load sync.WaitGroup
	s.connect()
	for i, d := range s.fleet.Devices {
		load.Go(func() {
			defer d.Drop()
			time.Sleep(period/2 + period*time.Duration(i)/time.Duration(len(s.fleet.Devices)))
			for !stopped.Load() && d.Burst(1) == nil {
				acknowledged.Add(1)
				time.Sleep(period)
			}
		})
	}
	return func() { stopped.Store(true); load.Wait() }
}

func waitMore(t *testing.T, acknowledged *atomic.Int64, more int) {
	t.Helper()
	target := acknowledged.Load() + int64(more)
	rig.Eventually(t, "acknowledgements", func() bool { return acknowledged.Load() >= target })
}

func TestBufferUpstreamTakesCustodyWithoutTheDisk(t *testing.T) {
	t.Parallel()
	s := newBufferSite(t, 20, rig.GatewayOptions{})
	s.link.SetRTT(50 * time.Millisecond)
	s.link.Restore()
	s.Start()
	var acknowledged atomic.Int64
	stop := s.trickle(&acknowledged)
	// A busy machine makes the upstream lose a race now and then, so this waits for one good stretch.
	rig.Eventually(t, "20 acknowledgements with nothing written", func() bool {
		before := s.BytesWritten()
		waitMore(t, &acknowledged, 20)
		return s.BytesWritten() == before
	})
	s.link.Blackhole()
	waitMore(t, &acknowledged, 40)
	s.Kill()
	stop()
	s.link.Cut()
	s.link.Restore()
	s.Start()
	s.fleet.WaitArrived()
}

// Each cut finds some messages safe upstream, some in the tail, and some in the race.
func TestBufferPowerCutDuringTheRaceLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 64<<20)
	s := newBufferSite(t, 50, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	random := rand.New(rand.NewPCG(7, 7))
	var acknowledged atomic.Int64
	for cut := range *powerCuts {
		s.link.SetRTT([]time.Duration{50, 800, 50}[cut%3] * time.Millisecond)
		s.link.Restore()
		s.Start()
		stop := s.trickle(&acknowledged)
		waitMore(t, &acknowledged, 30+random.IntN(30))
		if cut%3 == 2 {
			s.link.Blackhole()
			waitMore(t, &acknowledged, 10+random.IntN(30))
		}
		volume.CutPower()
		s.Kill()
		s.link.Cut()
		stop()
		volume.Reboot()
	}
	s.link.SetRTT(0)
	s.link.Restore()
	s.Start()
	s.fleet.WaitArrived() // and note has checked that no id names two messages
	if events := s.events("buffer_damaged"); len(events) > 0 {
		t.Errorf("a plain power cut was taken for damage: %+v", events)
	}
	t.Logf("%+v", s.fleet.Totals())
}

func TestBufferCameraCannotHurtTheOthers(t *testing.T) {
	t.Parallel()
	for qos := range byte(2) {
		s := newBufferSite(t, 10, rig.GatewayOptions{Config: "[buffer]\nmax_size = \"4MiB\""})
		s.Start()
		others := func(qos byte, count int) {
			for _, d := range s.fleet.Devices {
				d.QoS = qos
			}
			s.fleet.Burst(count)
		}
		s.connect()
		others(0, 500)
		camera, random := s.As("apm").Connect(t, mqtt.Options{ClientID: "camera", V5: true}), bufferNoise()
		for range 120 {
			_ = camera.Publish(mqtt.Message{Topic: "gate/camera/frame", Payload: random(50_000), QoS: qos}) // most are refused
		}
		rig.Check(t, camera.Ping())
		others(1, 50)
		s.WaitStatus("the camera to be named", func(status rig.Status) bool {
			return status.Warns("buffer_full") && strings.Contains(fmt.Sprint(status.Warnings), "camera")
		})
		s.link.Restore()
		s.fleet.WaitArrived()
		if events := s.events("limited"); len(events) == 0 || events[0].Device != "camera" {
			t.Errorf("at QoS %d: %+v", qos, events)
		}
	}
}

func TestBufferRouteThatGainsPriorityKeepsEachTopicsOrder(t *testing.T) {
	t.Parallel()
	const routes = "[[route]]\ndirection = 'up'\nfilter = 'gate/+/alarm/#'\npriority = %v\n[[route]]\ndirection = 'up'\nfilter = 'gate/#'\n"
	s := newBufferSite(t, 1, rig.GatewayOptions{Config: fmt.Sprintf(routes, false)})
	arrived := s.upstream.Record("gate/plc/#")
	s.Start()
	publish := func(topic, payload string) {
		client := s.As("apm").Connect(t, mqtt.Options{ClientID: "plc"})
		rig.Check(t, errors.Join(client.Publish(mqtt.Message{Topic: "gate/plc/" + topic, Payload: []byte(payload), QoS: 1}), client.Close()))
	}
	publish("alarm/old", "1")
	s.Options.Config = fmt.Sprintf(routes, true)
	s.Reload()
	publish("alarm/old", "2")
	s.Stop()
	s.Start()
	publish("alarm/old", "3")
	publish("alarm/new", "ahead")
	s.link.Restore()
	arrived.Wait("gate/plc/alarm/old", 3)
	var got []string
	for _, m := range arrived.Messages("gate/plc/#") {
		got = append(got, string(m.Payload))
	}
	if fmt.Sprint(got) != "[ahead 1 2 3]" {
		t.Errorf("they arrived as %v", got)
	}
}

func TestBufferIdleGatewayWritesNothing(t *testing.T) {
	t.Parallel()
	s := newBufferSite(t, 1, rig.GatewayOptions{})
	s.link.Restore()
	s.Start()
	s.WaitUplink(report.UplinkUp)
	changed := func() string { return rig.Run(t, "find", s.Dir, s.StateDir, "-printf", "%p %T@\n") }
	rig.Eventually(t, "the writes of the start to end", func() bool {
		before, written := changed(), s.BytesWritten()
		time.Sleep(6 * time.Second) // longer than any of an idle gateway's short timers
		return changed() == before && s.BytesWritten() == written
	})
}
