// Package livenesstest plays a site around a judge, in simulated time: the
// broker, the kernel, the network and the devices. It follows how those behave,
// and knows nothing of the judge's rules.
package livenesstest

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

type (
	// Verdict is what the upstream is told of a device.
	Verdict = report.Verdict[clock.Stamp]
	// Event is what it is told of an incident.
	Event = report.Event[clock.Stamp]
)

// Site is a gateway and all that is behind it. Its exported fields, and those of
// its boxes and devices, may be changed between calls of Run.
type Site struct {
	Judge  *liveness.Judge
	Config liveness.Config
	Now    clock.Instant
	Local  netip.Addr
	Random *rand.Rand

	LAN     *Box // the gateway's first interface
	Boxes   []*Box
	Devices []*Device

	Loss  float64 // the share of packets that are lost, each way
	Blind bool    // the kernel gives no results of probes

	Told      map[string][]Verdict
	Events    []Event
	Forgotten []string
	Stored    map[string][]byte

	Sweeps, Writes, Probes, Pings int
	// OnSweep, if set, is told how long each sweep took in real time.
	OnSweep func(took time.Duration)

	rules      *rules.Set
	swept      clock.Instant
	diskPaused bool
	answers    []answer
}

// New returns a site with one interface, lan0, and no devices.
func New(config liveness.Config, seed uint64) *Site {
	s := &Site{
		Config: config, Now: clock.Instant(time.Hour), Local: netip.MustParseAddr("10.0.0.1"), Random: rand.New(rand.NewPCG(seed, 1)),
		Told: map[string][]Verdict{}, Stored: map[string][]byte{},
	}
	s.LAN = s.Add(Interface, "lan0", nil)
	s.Start(0, clock.Stamp{})
	return s
}

// UpTo returns a random time that is less than d.
func (s *Site) UpTo(d time.Duration) time.Duration { return time.Duration(s.Random.Int64N(int64(d))) }

func (s *Site) lost() bool { return s.Loss > 0 && s.Random.Float64() < s.Loss }

// exchangeLost is for a packet and its answer.
func (s *Site) exchangeLost() bool { return s.Loss > 0 && s.Random.Float64() >= (1-s.Loss)*(1-s.Loss) }

// Reconfigure gives the judge s.Config.
func (s *Site) Reconfigure() {
	s.rules = defaultRules
	if s.Config.Rules != nil || s.Config.HeartbeatTopics != nil {
		s.rules = compile(s.Config)
	}
	s.Judge.Configure(s.Config, s.Now)
}

// defaultRules serve most sites, and take longer to compile than many take to run.
var defaultRules = compile(liveness.Config{})

func compile(c liveness.Config) *rules.Set {
	set, err := rules.New(c.Rules, c.HeartbeatTopics)
	if err != nil {
		panic(err)
	}
	return set
}

// Start makes a new judge from what is stored.
func (s *Site) Start(downtime time.Duration, crash clock.Stamp) {
	s.Judge, s.answers = liveness.New(1, s.Now), nil
	s.Reconfigure()
	age := func(then clock.Stamp) time.Duration { return s.Now.Sub(then.At) }
	for _, key := range slices.Sorted(maps.Keys(s.Stored)) {
		if err := s.Judge.Restore(key, s.Stored[key], liveness.Downtime{Length: downtime, Crash: crash, Age: age}); err != nil {
			panic(key + ": " + err.Error())
		}
	}
	s.Judge.Configure(s.Config, s.Now)
}

// Restart stops the gateway for a while.
func (s *Site) Restart(downtime time.Duration) {
	for _, d := range s.Devices {
		d.Close(edge.EndedByShutdown)
	}
	s.apply(s.Judge.Checkpoint())
	s.Now = s.Now.Add(downtime)
	for _, d := range s.Devices {
		for d.Visits != 0 && d.NextBeat < s.Now {
			d.Stopped, d.NextBeat = append(d.Stopped, d.NextBeat), d.NextBeat.Add(d.gap())
		}
	}
	s.Start(downtime, clock.Stamp{})
}

// Stall freezes the gateway. What the devices sent is read when it wakes.
func (s *Site) Stall(length time.Duration) {
	s.Now = s.Now.Add(length)
	s.Judge.Stalled(length, s.Now)
	s.Sweep()
}

// PauseDisk makes every acknowledgement wait, or lets them all go.
func (s *Site) PauseDisk(paused bool) {
	s.diskPaused = paused
	for _, d := range s.Devices {
		if d.awaitsAck && !paused {
			d.awaitsAck = false
			d.unblocked(d.Conn.Wait(false, s.Now))
		}
	}
}

// Run lets time pass, and sweeps as package watch does.
func (s *Site) Run(length time.Duration) {
	const shortestRest = 100 * time.Millisecond
	for _, d := range s.Devices {
		d.due = 0 // the caller may have changed anything
	}
	for end := s.Now.Add(length); ; {
		next := min(end, s.deliverAnswers())
		for _, d := range s.Devices {
			if d.due <= s.Now {
				d.due = d.step()
			}
			next = min(next, d.due)
		}
		due := max(s.Judge.Next(), s.swept.Add(shortestRest))
		switch {
		case due <= s.Now:
			s.Sweep()
		case s.Now >= end:
			return
		default:
			s.Now = min(max(next, s.Now+1), due)
		}
	}
}

// Sweep has the judge look at every device now.
func (s *Site) Sweep() {
	for _, d := range s.Devices {
		if d.probeEvery != 0 {
			s.Judge.Probed(d.Conn, liveness.Sample{Blind: s.Blind, AnswerAge: s.Now.Sub(d.lastAck)}, s.Now)
		}
	}
	s.Sweeps++
	s.swept = s.Now
	s.apply(s.advance())
}

func (s *Site) advance() liveness.Outcome {
	if s.OnSweep != nil { // under an emulator, reading the clock costs as much as a sweep
		defer func(began time.Time) { s.OnSweep(time.Since(began)) }(time.Now())
	}
	return s.Judge.Advance(links{s}, s.Now)
}

// socket leads from a connection back to its device.
type socket struct{ *Device }

func (socket) Control(func(uintptr)) error { return errors.ErrUnsupported }

func (s *Site) apply(out liveness.Outcome) {
	for _, order := range out.Probes {
		if d := order.Conn.Socket().(socket).Device; d.Conn == order.Conn {
			d.due, d.probeEvery, d.nextProbe = 0, order.Every, max(s.Now.Add(time.Millisecond), d.lastAck.Add(order.Every))
		}
	}
	for _, address := range out.Pings {
		s.ping(address)
	}
	for _, asked := range out.Lookups {
		s.Judge.Located(asked, s.route(asked.Remote), s.Now)
	}
	for _, r := range out.Reports {
		switch {
		case r.Verdict != nil:
			s.Told[r.Verdict.Device] = append(s.Told[r.Verdict.Device], *r.Verdict)
		case r.Event != nil:
			s.Events = append(s.Events, *r.Event)
		default:
			s.Forgotten = append(s.Forgotten, r.Forget)
		}
	}
	for _, r := range out.Records {
		s.Writes++
		s.Stored[r.Key] = r.Value
		if r.Value == nil {
			delete(s.Stored, r.Key)
		}
	}
}

// Word is a verdict's cause, or else its state.
func Word(v Verdict) string {
	if v.Cause != "" {
		return string(v.Cause)
	}
	return string(v.State)
}

// Story returns what the upstream was told of a device, such as "online hung".
func (s *Site) Story(name string) string {
	var words []string
	for _, v := range s.Told[name] {
		words = append(words, Word(v))
	}
	return strings.Join(words, " ")
}

// Incidents returns the last word on each incident, in the order in which they opened.
func (s *Site) Incidents() []Event {
	var last []Event
	for _, e := range s.Events {
		if i := slices.IndexFunc(last, func(known Event) bool { return known.Incident == e.Incident }); i >= 0 {
			last[i] = e
		} else {
			last = append(last, e)
		}
	}
	return last
}
