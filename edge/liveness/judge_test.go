package liveness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
)

func seeds() uint64 {
	if testing.Short() {
		return 30
	}
	return 300
}

// TestNoRunOfTroubleFailsAHealthyDevice strings together faults of the LAN and
// of the gateway, often with no time to recover between them.
func TestNoRunOfTroubleFailsAHealthyDevice(t *testing.T) {
	for seed := range seeds() {
		random := rand.New(rand.NewPCG(seed, 5))
		upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		w := newWorld(t, Config{})
		for i := range 4 + random.IntN(6) {
			n := w.node(fmt.Sprint("d", i), []time.Duration{0, second, 10 * second, 10 * second, 2 * time.Minute}[random.IntN(5)])
			n.redial = func() time.Duration { return 2*second + upTo(28*second) }
			n.connect()
			w.run(upTo(5 * second))
		}
		w.run(5 * time.Minute)
		var done []string
		for range 4 {
			length := second + upTo([]time.Duration{8 * second, 40 * second, 4 * time.Minute}[random.IntN(3)])
			kind := []string{"cable", "switch", "stall", "restart", "hold"}[random.IntN(5)]
			if kind == "switch" && slices.ContainsFunc(w.nodes, func(n *node) bool { return n.conn == nil }) {
				kind = "cable" // an outage with no connection across it may leave no evidence
			}
			done = append(done, fmt.Sprint(kind, " at ", time.Duration(w.now).Round(second), " for ", length.Round(second/10)))
			w.suffer(kind, length)
			w.run(upTo([]time.Duration{5 * second, 2 * time.Minute}[random.IntN(2)]))
		}
		dead := w.nodes[0]
		w.run(3 * time.Minute)
		dead.unpowered = true
		w.run(15 * time.Minute)
		for _, n := range w.nodes {
			story := w.story(n.name)
			if n == dead {
				story = strings.TrimSuffix(story, " silent")
			}
			failures := strings.Contains(story, " silent") || strings.Contains(story, "hung") || strings.Contains(story, "crashed")
			if failures || !strings.HasSuffix(story, "online") || (n.present().State == report.Failed) != (n == dead) {
				t.Fatalf("seed %d: after %q, %s (period %v) was reported %q\n%+v", seed, done, n.name, n.period, w.story(n.name), w.told[n.name])
			}
		}
	}
}

func (w *world) suffer(kind string, length time.Duration) {
	hold := func(held bool) {
		for _, n := range w.nodes {
			if n.conn != nil && n.conn.held != held {
				n.hear()
				w.judge.Held(n.conn, held, w.now)
			}
		}
	}
	switch kind {
	case "cable":
		w.carrier(false)
		w.run(length)
		w.carrier(true)
	case "switch":
		w.deadSwitch = true
		w.run(length)
		w.deadSwitch = false
	case "stall":
		w.stall(length)
	case "restart":
		w.restart(length)
	case "hold":
		hold(true)
		w.run(length)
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
			w.node(name(), 0)
		}
		for range 200 {
			n := w.nodes[random.IntN(len(w.nodes))]
			switch step := random.IntN(12); {
			case n.conn == nil && step < 2:
				w.judge.Refused(n.name, w.now)
			case n.conn == nil:
				n.connect()
			case step < 4:
				w.judge.Heartbeat(n.conn, "", w.now)
			case step == 4:
				w.judge.Heartbeat(n.conn, name(), w.now)
			case step == 5:
				w.judge.Held(n.conn, !n.conn.held, w.now)
			case step == 6:
				w.judge.Forget(name(), w.now)
			case step == 7:
				n.unpowered = true
			case step == 8:
				w.suffer([]string{"cable", "switch", "stall", "restart"}[random.IntN(4)], 5*second)
			default:
				n.close(edge.Ending(1 + random.IntN(int(edge.EndedByGateway))))
			}
			w.run(time.Duration(random.ExpFloat64() * float64(3*second)))
			for _, device := range w.judge.Names() {
				if history, _ := w.judge.History(device, w.now); len(history[len(history)-1].Evidence) == 0 {
					t.Fatalf("seed %d: a verdict has no evidence: %+v", seed, history)
				}
			}
		}
		for _, n := range w.nodes {
			n.close(edge.EndedByEOF)
		}
		w.run(10 * time.Hour)
		if j := w.judge; len(j.devices)+j.enrolled+len(j.segments)+len(j.knocks)+len(w.stored) != 0 || j.Next() != Forever {
			t.Fatalf("seed %d: %v remain, with %d segments, %d knocks, %d records and a timer in %v",
				seed, j.Counts(), len(j.segments), len(j.knocks), len(w.stored), j.Next().Sub(w.now))
		}
	}
}
