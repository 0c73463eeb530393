//go:build system

package system

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

var powerCuts = flag.Int("power-cuts", 6, "how often TestBufferPowerCut cuts the power")

// bufferSite is a gateway with some devices, and an upstream behind a link that starts cut.
type bufferSite struct {
	*rig.Gateway
	t        *testing.T
	upstream *rig.Mosquitto
	link     *rig.Proxy
	fleet    *rig.Fleet
	reports  *rig.Recorder

	mu  sync.Mutex
	ids map[string]string // what each pg-id has named
}

func newBufferSite(t *testing.T, devices int, options rig.GatewayOptions) *bufferSite {
	s := &bufferSite{t: t, upstream: rig.StartMosquitto(t, rig.MosquittoOptions{}), fleet: rig.NewFleet(t, 7, devices, 1), ids: map[string]string{}}
	rig.Follow(t, s.upstream.Endpoint(), "gate/#", s.note)
	s.reports = s.upstream.Record("pulsegate/#")
	s.link = rig.NewProxy(t, s.upstream.Port.Addr())
	s.link.Cut()
	options.Upstream, options.Shared = []string{s.link.Port.URL()}, []string{"apm"}
	s.Gateway = rig.NewGateway(t, options)
	return s
}

func (s *bufferSite) note(m mqtt.Message) {
	seq, _ := mqtt.HeartbeatSeq(m.Payload)
	id, name := m.Properties.User("pg-id"), fmt.Sprint(m.Topic, "#", seq)
	s.mu.Lock()
	if before, ok := s.ids[id]; ok && before != name {
		s.t.Errorf("pg-id %q names both %s and %s", id, before, name)
	}
	s.ids[id] = name
	s.mu.Unlock()
	s.fleet.Note(m)
}

func (s *bufferSite) connect() { s.fleet.Connect(s.As("apm"), mqtt.Options{Window: 16}) }

// cutUnderLoad cuts the power a while after every device has had an acknowledgement.
func (s *bufferSite) cutUnderLoad(volume *rig.Volume, after time.Duration) {
	s.Start()
	s.connect()
	var load sync.WaitGroup
	var served atomic.Int32
	for _, d := range s.fleet.Devices {
		load.Go(func() { spineLoadUntilCut(d, &served) })
	}
	rig.Eventually(s.t, "acknowledgements", func() bool { return int(served.Load()) == len(s.fleet.Devices) })
	time.Sleep(after)
	volume.CutPower()
	s.Kill()
	load.Wait()
	volume.Reboot()
}

func TestBufferPowerCutLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 256<<20)
	s := newBufferSite(t, 8, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state")})
	s.link.SetRTT(20 * time.Millisecond)
	random := rand.New(rand.NewPCG(7, 7))
	for cut := range *powerCuts {
		if cut%3 == 2 { // cut a replay short too
			s.link.Restore()
		} else {
			s.link.Cut()
		}
		s.cutUnderLoad(volume, time.Duration(random.Int64N(int64(400*time.Millisecond))))
		if cut%4 == 3 { // and the recovery itself
			s.Launch()
			time.Sleep(time.Duration(random.Int64N(int64(40 * time.Millisecond))))
			s.Kill() // first, for a gateway that cannot read its disk at all would exit
			volume.CutPower()
			volume.Reboot()
		}
	}
	s.link.Restore()
	s.Start()
	s.fleet.WaitArrived()
	if events := s.events("buffer_damaged"); len(events) > 0 {
		t.Errorf("a plain power cut was taken for damage: %+v", events)
	}
	totals := s.fleet.Totals()
	t.Logf("%d heartbeats arrived through %d power cuts, with %d repeats", totals.Arrived, *powerCuts, totals.Repeated)
}

// events returns those of one type that the upstream has had so far.
func (s *bufferSite) events(kind string) (events []rig.Event) {
	for _, m := range s.reports.Messages("pulsegate/gw/events") {
		if event := rig.Decode[rig.Event](s.t, m.Payload); string(event.Type) == kind {
			events = append(events, event)
		}
	}
	return events
}

// bufferTamper runs a program with something done to each of its syncs.
func bufferTamper(t testing.TB, injection string) []string {
	return []string{rig.Tool(t, "strace"), "-f", "--seccomp-bpf", "-qq", "-o", "/dev/null",
		"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:" + injection}
}

// The control: were nothing lost without syncs, the test above would prove nothing.
func TestBufferPowerCutWithoutSyncsLosesData(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 64<<20)
	s := newBufferSite(t, 8, rig.GatewayOptions{StateDir: filepath.Join(volume.Dir, "state"), Wrapper: bufferTamper(t, "retval=0")})
	s.cutUnderLoad(volume, 100*time.Millisecond)
	acknowledged := 0
	for _, d := range s.fleet.Devices {
		acknowledged += d.Beats.Seq
	}
	s.Options.Wrapper = nil
	s.Start()
	if kept := s.Status().Buffer.Messages; kept >= int64(acknowledged) {
		t.Errorf("%d of %d messages survived", kept, acknowledged)
	}
}
