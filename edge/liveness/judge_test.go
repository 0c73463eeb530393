package liveness_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
)

func seeds() uint64 {
	if testing.Short() {
		return 30
	}
	return 120
}

// TestNoRunOfTroubleFailsAHealthyDevice strings together faults of the LAN and
// of the gateway, often with no time to recover between them.
func TestNoRunOfTroubleFailsAHealthyDevice(t *testing.T) {
	for seed := range seeds() {
		random := rand.New(rand.NewPCG(seed, 5))
		upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		w := newWorld(t, Config{})
		for i := range 4 + random.IntN(6) {
			n := w.Device(fmt.Sprint("d", i), []time.Duration{0, second, 10 * second, 10 * second, 2 * time.Minute}[random.IntN(5)])
			n.Redial = func() time.Duration { return 2*second + upTo(28*second) }
			n.Connect()
			w.Run(upTo(5 * second))
		}
		w.Run(5 * time.Minute)
		var done []string
		for range 4 {
			length := second + upTo([]time.Duration{8 * second, 40 * second, 4 * time.Minute}[random.IntN(3)])
			kind := []string{"cable", "switch", "stall", "restart", "hold"}[random.IntN(5)]
			if kind == "switch" && slices.ContainsFunc(w.Devices, func(n *node) bool { return n.Conn == nil }) {
				kind = "cable" // an outage with no connection across it may leave no evidence
			}
			done = append(done, fmt.Sprint(kind, " at ", time.Duration(w.Now).Round(second), " for ", length.Round(second/10)))
			w.suffer(kind, length)
			w.Run(upTo([]time.Duration{5 * second, 2 * time.Minute}[random.IntN(2)]))
		}
		dead := w.Devices[0]
		w.Run(3 * time.Minute)
		dead.Unpowered = true
		w.Run(15 * time.Minute)
		for _, n := range w.Devices {
			story := w.Story(n.Name)
			if n == dead {
				story = strings.TrimSuffix(story, " silent")
			}
			failures := strings.Contains(story, " silent") || strings.Contains(story, "hung") || strings.Contains(story, "crashed")
			if failures || !strings.HasSuffix(story, "online") || (present(n).State == report.Failed) != (n == dead) {
				t.Fatalf("seed %d: after %q, %s (period %v) was reported %q\n%s", seed, done, n.Name, n.Period, w.Story(n.Name), w.details(n.Name))
			}
		}
	}
}

func (w *world) suffer(kind string, length time.Duration) {
	hold := func(held bool) {
		for _, n := range w.Devices {
			if n.Conn != nil {
				n.Hold(held)
			}
		}
	}
	switch kind {
	case "cable":
		w.Carrier(w.LAN, false)
		w.Run(length)
		w.Carrier(w.LAN, true)
	case "switch":
		w.LAN.Dead = true
		w.Run(length)
		w.LAN.Dead = false
	case "stall":
		w.Stall(length)
	case "restart":
		w.Restart(length)
	case "hold":
		hold(true)
		w.Run(length)
		hold(false)
	}
}

// TestAnyOrderOfObservationsLeavesNothingBehind feeds the judge all that a broker
// can report, at random, and then takes everything away.
func TestAnyOrderOfObservationsLeavesNothingBehind(t *testing.T) {
	for seed := range seeds() {
		random := rand.New(rand.NewPCG(seed, 6))
		w := newWorld(t, Config{MaxDevices: 3, ForgetAfter: time.Hour})
		name := func() string { return fmt.Sprint("d", random.IntN(4)) }
		for range 6 {
			w.Device(name(), 0)
		}
		for range 200 {
			n := w.Devices[random.IntN(len(w.Devices))]
			switch step := random.IntN(12); {
			case n.Conn == nil && step < 2:
				w.Judge.Refused(n.Name, w.Now)
			case n.Conn == nil:
				n.Connect()
			case step < 4:
				n.Publish("gate/"+n.Name+"/heartbeat", "")
			case step == 4:
				n.Publish("gate/"+name()+"/heartbeat", "")
			case step == 5:
				n.Hold(random.IntN(2) == 0)
			case step == 6:
				w.Judge.Forget(name(), w.Now)
			case step == 7:
				n.Unpowered = true
			case step == 8:
				w.suffer([]string{"cable", "switch", "stall", "restart"}[random.IntN(4)], 5*second)
			default:
				n.Close(edge.Ending(1 + random.IntN(int(edge.EndedByGateway))))
			}
			w.Run(time.Duration(random.ExpFloat64() * float64(3*second)))
			for _, device := range w.Judge.Names() {
				if history, _ := w.Judge.History(device, w.Now); len(history[len(history)-1].Evidence) == 0 {
					t.Fatalf("seed %d: a verdict has no evidence: %+v", seed, history)
				}
			}
		}
		for _, n := range w.Devices {
			n.Close(edge.EndedByEOF)
		}
		w.Run(10 * time.Hour)
		if j := w.Judge; j.Held()+len(w.Stored) != 0 || j.Next() != liveness.Forever {
			for _, name := range j.Names() {
				t.Log(name, w.details(name))
			}
			t.Fatalf("seed %d: %v remain, with %d things in memory, %d records and a timer in %v", seed, j.Counts(), j.Held(), len(w.Stored), j.Next().Sub(w.Now))
		}
	}
}
