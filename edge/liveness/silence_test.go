package liveness

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
)

// eachTiming tries periods from a second to an hour, with keepalives on both
// sides of them, on a fleet that has shown its period.
func eachTiming(t *testing.T, try func(t *testing.T, w *world, fleet []*node, bound time.Duration)) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, period := range []time.Duration{second, 2 * second, 10 * second, 45 * second, 70 * second, 5 * time.Minute, time.Hour} {
		for _, keepalive := range []time.Duration{0, 5 * second, time.Minute, 20 * time.Minute} {
			for _, size := range []int{2, 3, 12} {
				t.Run(fmt.Sprint(period, "/", keepalive, "/", size), func(t *testing.T) {
					w := newWorld(t, Config{})
					for i := range size {
						n := w.node(fmt.Sprint("d", i), period)
						n.keepalive = keepalive
						n.connect()
						w.run(time.Duration(random.Int64N(int64(period))))
					}
					w.run(2*period + time.Duration(random.Int64N(int64(period))))
					if w.probes != 0 {
						t.Fatalf("%d probes were sent while all was well", w.probes)
					}
					try(t, w, w.nodes, period*3/2+4500*time.Millisecond)
				})
			}
		}
	}
}

func TestFrozenProgramIsHung(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		fleet[0].frozen = true
		w.run(3 * bound)
		w.want("online hung", fleet[0])
		w.want("online", fleet[1:]...)
		fleet[0].wantDecided(fleet[0].lastBeat, bound)
		fleet[0].wantEvidence("Its host answers")
	})
}

func TestPowerLossIsSilent(t *testing.T) {
	eachTiming(t, func(t *testing.T, w *world, fleet []*node, bound time.Duration) {
		fleet[0].unpowered = true
		died := w.now
		w.run(3 * bound)
		w.want("online silent", fleet[0])
		w.want("online", fleet[1:]...)
		fleet[0].wantDecided(fleet[0].lastBeat, bound)
		fleet[0].wantEvidence("The LAN works")
		if off := fleet[0].last().Since.At.Sub(died); off < 0 || off > fleet[0].period {
			t.Fatalf("the onset is dated %v after the fault", off)
		}
		probes := w.probes
		if w.run(bound); w.probes != probes {
			t.Fatal("probing goes on after the verdict")
		}
	})
}

func TestDeadSwitchFailsNobody(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		w.deadSwitch = true
		w.run(3 * bound)
		for _, n := range fleet {
			w.want("online segment_silent", n)
			n.wantDecided(n.lastBeat, bound)
		}
		w.deadSwitch = false
		for _, n := range fleet {
			if n.conn == nil {
				n.connect()
				w.run(2 * second)
			}
		}
		w.run(3 * bound)
		w.want("online segment_silent online", fleet...)
	})
}

func TestSwitchOutageOfAnyLengthFailsNobody(t *testing.T) {
	for _, period := range []time.Duration{second, 10 * second} {
		for outage := second; outage < 3*period+8*second; outage += 170 * time.Millisecond {
			w := newWorld(t, Config{})
			fleet := append(w.fleet("a", 4, period), w.fleet("b", 4, 3*period)...)
			w.run(10 * period)
			w.deadSwitch = true
			w.run(outage)
			w.deadSwitch = false
			w.run(2 * time.Minute)
			for _, n := range fleet {
				if story := w.story(n.name); story != "online" && story != "online segment_silent online" {
					t.Fatalf("period %v, outage %v: %s was reported %q", period, outage, n.name, story)
				}
			}
		}
	}
}

func TestDeadSwitchIsSeenThoughNeighboursAreNotYetLate(t *testing.T) {
	w := newWorld(t, Config{})
	slow := w.fleet("slow", 30, 40*second)
	quick := w.node("quick", 2*second).connect()
	w.run(2 * time.Minute)
	w.deadSwitch = true
	w.run(8 * second)
	w.want("online segment_silent", quick)
	probed := 0
	for _, n := range slow {
		probed += min(n.probed, 1)
	}
	if probed > 20 {
		t.Fatalf("%d of 30 neighbours were probed", probed)
	}
}

func TestMinorityThatDiesTogetherIsFailed(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("slow", 30, 40*second)
	quick := w.fleet("quick", 12, 2*second)
	w.run(2 * time.Minute)
	for _, n := range quick {
		n.unpowered = true
	}
	w.run(9 * second)
	w.want("online silent", quick...)
}

func TestDeviceThatDiedBehindADeadSwitchIsFoundAfterwards(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 5, 10*second)
	w.run(time.Minute)
	w.deadSwitch, fleet[0].unpowered, fleet[1].frozen = true, true, true
	w.run(25 * second)
	w.deadSwitch = false
	w.run(3 * time.Minute)
	w.want("online segment_silent silent", fleet[0])
	w.want("online segment_silent hung", fleet[1])
	w.want("online segment_silent online", fleet[2:]...)
	fleet[2].wantEvidence("same connection, so it never died")
}

func TestLoneDeviceLeavesTheLANUnverified(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("alone", second).connect()
	w.run(5 * second)
	n.unpowered = true
	w.run(7 * second)
	w.want("online silent", n)
	n.wantDecided(n.lastBeat, 6*second)
	n.wantEvidence("the LAN is unverified")
}

func TestLoopbackIsNeverADeadSegment(t *testing.T) {
	w := newWorld(t, Config{})
	w.local = netip.MustParseAddr("127.0.0.1")
	fleet := w.fleet("d", 5, second)
	w.run(5 * second)
	w.deadSwitch = true
	w.run(7 * second)
	w.want("online silent", fleet...)
}

func TestKernelWithoutTCPInfoStillGivesVerdicts(t *testing.T) {
	w := newWorld(t, Config{})
	w.blind = true
	fleet := w.fleet("d", 4, 10*second)
	w.run(time.Minute)
	fleet[0].frozen = true
	w.run(20 * second)
	w.want("online silent", fleet[0])
	fleet[0].wantEvidence("may still be up")
	w.deadSwitch = true
	w.run(30 * second)
	w.want("online segment_silent", fleet[1:]...)
}

func TestLossyLinkIsWaitedFor(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.fleet("d", 3, 10*second)[0]
	w.run(time.Minute)
	n.loseProbe = func(i int) bool { return i%3 == 0 }
	n.nextBeat = n.lastBeat.Add(45 * second) // stuck behind a retransmission
	if w.run(n.lastBeat.Add(24 * second).Sub(w.now)); n.nudged != 0 {
		t.Fatal("a nudge came before a DISCONNECT had had time to be resent")
	}
	w.run(6 * second)
	if n.present().State != report.Late || n.nudged != 1 {
		t.Fatalf("after %d nudges the verdict is %+v", n.nudged, n.present())
	}
	w.run(time.Minute)
	w.want("online", n)

	n.frozen = true
	w.run(2 * time.Minute)
	w.want("online hung", n)
	n.wantDecided(n.lastBeat, 65*second)
	n.wantEvidence("loses packets")
}

func TestHeartbeatThatStopsAmongOtherTrafficIsHung(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second)
	n.keepalive = 2 * second
	n.connect()
	w.run(time.Minute)
	n.period = 0
	w.run(2 * time.Minute)
	w.want("online hung", n)
	n.wantEvidence("still sends other packets")

	n.close(edge.EndedByEOF)
	n.connect()
	w.run(time.Minute)
	w.want("online hung", n) // reconnecting is not a heartbeat
}

func TestLoopSlowerThanItsKeepaliveGetsNoLastingVerdict(t *testing.T) {
	for _, period := range []time.Duration{0, 100 * second} {
		w := newWorld(t, Config{})
		n := w.node("slow", period)
		var early int
		for i := range 20 {
			n.connect().frozen = true
			if w.run(100 * second); i == 2 {
				early = len(w.told["slow"])
			}
		}
		if n.connect(); len(w.told["slow"]) != early || n.present().State != report.Online {
			t.Fatalf("period %v: it was reported %q", period, w.story("slow"))
		}
	}
}

func TestChangedIntervalIsFollowed(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 5*second).connect()
	w.run(time.Minute)
	n.period = 50 * second
	w.run(15 * time.Minute)
	w.want("online hung online hung online", n)
	n.wantEvidence("its program had paused")
	if got := n.present().PeriodMS; got != 50_000 {
		t.Fatalf("the period is %d ms", got)
	}
	n.period = second
	w.run(4 * time.Minute)
	n.frozen = true
	w.run(time.Minute)
	n.wantDecided(n.lastBeat, 6*second)
}

func TestClientThatClosesOnANudgeIsNotBlamedNorNudgedAgain(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("strict", 10*second).connect()
	w.run(time.Minute)
	n.nextBeat = n.lastBeat.Add(13 * second)
	if w.run(time.Minute); n.nudged != 0 {
		t.Fatal("a little lateness on a clean link brought a nudge")
	}
	for n.frozen = true; n.nudged == 0; {
		w.run(100 * time.Millisecond)
	}
	n.close(edge.EndedByEOF)
	w.run(30 * second)
	n.connect()
	w.run(time.Minute)
	n.frozen = true
	if w.run(time.Minute); n.nudged != 1 {
		t.Fatalf("it was nudged %d times", n.nudged)
	}
	w.want("online hung", n)
}

func TestClientThatGaveUpDuringAnOutageDidNotCrash(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 3, 10*second)
	w.run(time.Minute)
	w.deadSwitch = true
	w.run(70 * second)
	w.deadSwitch = false
	fleet[0].beat() // it was queued, with the close behind it
	fleet[0].close(edge.EndedByEOF)
	w.run(30 * second)
	fleet[0].connect()
	w.run(time.Minute)
	w.want("online segment_silent online", fleet...)
}

func TestLossOnALargeLANIsNotADeadSegment(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 200, 10*second)
	w.run(30 * second)
	for _, n := range fleet {
		n.loseProbe = func(int) bool { return random.IntN(100) < 36 }
	}
	for _, n := range fleet[:60] {
		n.unpowered = true
		w.run(2 * second)
	}
	w.run(20 * second)
	w.want("online silent", fleet[:60]...)
}

func TestWitnessThatDiesIsJudgedNoLater(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 10, 10*second)
	w.run(30 * second)
	fleet[0].unpowered = true
	w.run(16 * second)
	witness := fleet[8]
	if witness.unpowered = true; witness.probed == 0 {
		t.Fatal("it was not called as a witness")
	}
	w.run(30 * second)
	w.want("online silent", fleet[0], witness)
	witness.wantDecided(witness.lastBeat, 19500*time.Millisecond)
}
