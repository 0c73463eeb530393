package liveness_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
)

// eachTiming tries periods from a second to an hour, with keepalives on both
// sides of them, on a fleet that has shown its period.
func eachTiming(t *testing.T, try func(t *testing.T, w *world, fleet []*node, bound time.Duration)) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, period := range []time.Duration{second, 2 * second, 10 * second, 45 * second, 70 * second, 5 * time.Minute, time.Hour} {
		for _, keepalive := range []time.Duration{0, max(5*second, period/100), time.Minute, 20 * time.Minute} {
			for _, size := range []int{2, 3, 12} {
				t.Run(fmt.Sprint(period, "/", keepalive, "/", size), func(t *testing.T) {
					w := newWorld(t, Config{})
					for i := range size {
						n := w.Device(fmt.Sprint("d", i), period)
						n.Keepalive = keepalive
						n.Connect()
						w.Run(time.Duration(random.Int64N(int64(period))))
					}
					w.Run(2*period + time.Duration(random.Int64N(int64(period))))
					if keepalive == 0 || keepalive > time.Minute {
						w.Probes = 0 // until it had a period, nothing else would have shown its death
					}
					w.Run(period)
					if w.Probes+w.Pings != 0 {
						t.Fatalf("%d probes were sent while all was well", w.Probes)
					}
					try(t, w, w.Devices, period*3/2+4500*time.Millisecond)
				})
			}
		}
	}
}

func TestFrozenProgramIsHung(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		fleet[0].Frozen = true
		w.Run(3 * bound)
		w.want("online hung", fleet[0])
		w.want("online", fleet[1:]...)
		w.wantDecided(fleet[0], fleet[0].LastBeat, bound)
		w.wantEvidence(fleet[0], "Its host answers")
	})
}

func TestPowerLossIsSilent(t *testing.T) {
	eachTiming(t, func(t *testing.T, w *world, fleet []*node, bound time.Duration) {
		fleet[0].Unpowered = true
		died := w.Now
		w.Run(3 * bound)
		w.want("online silent", fleet[0])
		w.want("online", fleet[1:]...)
		w.wantDecided(fleet[0], fleet[0].LastBeat, bound)
		w.wantEvidence(fleet[0], "The LAN works")
		if off := last(fleet[0]).Since.At.Sub(died); off < 0 || off > fleet[0].Period {
			t.Fatalf("the onset is dated %v after the fault", off)
		}
		probes := w.Probes
		w.Run(bound)
		if w.Probes != probes {
			t.Fatal("probing goes on after the verdict")
		}
	})
}

func TestDeadSwitchFailsNobody(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		w.LAN.Dead = true
		w.Run(3 * bound)
		for _, n := range fleet {
			w.want("online segment_silent", n)
			w.wantDecided(n, n.LastBeat, bound)
		}
		w.LAN.Dead = false
		w.redial(fleet...)
		w.Run(3*bound + 2*time.Minute)
		w.want("online segment_silent online", fleet...)
	})
}

func TestSwitchOutageOfAnyLengthFailsNobody(t *testing.T) {
	for _, period := range []time.Duration{second, 10 * second} {
		for outage := second; outage < 3*period+8*second; outage += 170 * time.Millisecond {
			w := newWorld(t, Config{})
			fleet := append(w.fleet("a", 4, period), w.fleet("b", 4, 3*period)...)
			w.Run(10 * period)
			w.LAN.Dead = true
			w.Run(outage)
			w.LAN.Dead = false
			w.Run(2 * time.Minute)
			for _, n := range fleet {
				if story := w.Story(n.Name); story != "online" && story != "online segment_silent online" {
					t.Fatalf("period %v, outage %v: %s was reported %q", period, outage, n.Name, story)
				}
			}
		}
	}
}

func TestDeadSwitchIsSeenThoughNeighboursAreNotYetLate(t *testing.T) {
	w := newWorld(t, Config{})
	slow := w.fleet("slow", 300, 40*second)
	quick := w.Device("quick", 2*second).Connect()
	w.Run(2 * time.Minute)
	w.LAN.Dead = true
	w.Run(quick.LastBeat.Add(6900 * time.Millisecond).Sub(w.Now))
	probed := 0
	for _, n := range slow {
		probed += min(n.Probed, 1)
	}
	w.Run(second)
	w.want("online segment_silent", quick)
	if probed > 160 {
		t.Fatalf("%d of 300 neighbours were probed", probed)
	}
}

func TestMinorityThatFallsSilentTogetherIsOneIncident(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("slow", 30, 40*second)
	quick := w.fleet("quick", 12, 2*second)
	w.Run(2 * time.Minute)
	for _, n := range quick {
		n.Unpowered = true
	}
	w.Run(9 * second)
	w.want("online group_silent", quick...)
	w.wantEvidence(quick[0], "shared power supply would look the same")
	w.wantIncidents("group_silent lan0 12")
}

func TestDeviceThatDiedBehindADeadSwitchIsFoundAfterwards(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 5, 10*second)
	w.Run(time.Minute)
	w.LAN.Dead, fleet[0].Unpowered, fleet[1].Frozen = true, true, true
	w.Run(25 * second)
	w.LAN.Dead = false
	w.Run(3 * time.Minute)
	w.want("online segment_silent silent", fleet[0])
	w.want("online segment_silent hung", fleet[1])
	w.want("online segment_silent online", fleet[2:]...)
	w.wantEvidence(fleet[2], "same connection, so it never died")
}

func TestLoneDeviceLeavesTheLANUnverified(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("alone", second).Connect()
	w.Run(5 * second)
	n.Unpowered = true
	w.Run(7 * second)
	w.want("online silent", n)
	w.wantDecided(n, n.LastBeat, 6*second)
	w.wantEvidence(n, "the LAN is unverified")
}

func TestLoopbackIsNeverADeadSegment(t *testing.T) {
	w := newWorld(t, Config{})
	w.Local = netip.MustParseAddr("127.0.0.1")
	fleet := w.fleet("d", 5, second)
	w.Run(5 * second)
	w.LAN.Dead = true
	w.Run(7 * second)
	w.want("online silent", fleet...)
}

func TestKernelWithoutTCPInfoStillGivesVerdicts(t *testing.T) {
	w := newWorld(t, Config{})
	w.Blind = true
	fleet := w.fleet("d", 4, 10*second)
	w.Run(time.Minute)
	fleet[0].Frozen = true
	w.Run(20 * second)
	w.want("online silent", fleet[0])
	w.wantEvidence(fleet[0], "may still be up")
	w.LAN.Dead = true
	w.Run(30 * second)
	w.want("online segment_silent", fleet[1:]...)
}

func TestLossyLinkIsWaitedFor(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.fleet("d", 3, 10*second)[0]
	w.Run(time.Minute)
	n.LoseProbe = func(i int) bool { return i%3 == 0 }
	n.NextBeat = n.LastBeat.Add(45 * second) // stuck behind a retransmission
	w.Run(n.LastBeat.Add(30 * second).Sub(w.Now))
	if v := present(n); v.State != report.Late {
		t.Fatalf("meanwhile: %+v", v)
	}
	w.Run(time.Minute)
	w.want("online", n)

	n.Frozen = true
	w.Run(3 * time.Minute)
	w.want("online hung", n)
	w.wantDecided(n, n.LastBeat, 145*second)
	w.wantEvidence(n, "loses packets")
}

func TestHeartbeatThatStopsAmongOtherTrafficIsHung(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second)
	n.Keepalive = 2 * second
	n.Connect()
	w.Run(time.Minute)
	n.Period = 0
	w.Run(2 * time.Minute)
	w.want("online hung", n)
	w.wantEvidence(n, "still sends other packets")

	n.Close(edge.EndedByEOF)
	n.Connect()
	w.Run(time.Minute)
	w.want("online hung", n) // reconnecting is not a heartbeat
}

func TestLoopSlowerThanItsKeepaliveGetsNoLastingVerdict(t *testing.T) {
	for _, period := range []time.Duration{0, 100 * second} {
		w := newWorld(t, Config{})
		n := w.Device("slow", period)
		var early int
		for i := range 20 {
			n.Connect().Frozen = true
			w.Run(100 * second)
			if i == 2 {
				early = len(w.Told["slow"])
			}
		}
		n.Connect()
		if len(w.Told["slow"]) != early || present(n).State != report.Online {
			t.Fatalf("period %v: it was reported %q", period, w.Story("slow"))
		}
	}
}

func TestChangedIntervalIsFollowed(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 5*second).Connect()
	w.Run(time.Minute)
	n.Period = 50 * second
	w.Run(15 * time.Minute)
	w.want("online hung online", n)
	w.wantEvidence(n, "its program had paused")
	if got := present(n).PeriodMS; got != 50_000 {
		t.Fatalf("the period is %d ms", got)
	}
	n.Period = second
	w.Run(4 * time.Minute)
	n.Unpowered = true
	w.Run(time.Minute)
	w.wantDecided(n, n.LastBeat, 6*second)
}

func TestClientThatGaveUpDuringAnOutageDidNotCrash(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 3, 10*second)
	w.redial(fleet[1:]...)
	w.Run(time.Minute)
	w.LAN.Dead = true
	w.Run(70 * second)
	w.LAN.Dead = false
	fleet[0].Beat() // it was queued, with the close behind it
	fleet[0].Close(edge.EndedByEOF)
	w.Run(30 * second)
	fleet[0].Connect()
	w.Run(time.Minute)
	w.want("online segment_silent online", fleet...)
}

func TestLossOnALargeLANIsNotADeadSegment(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 200, 10*second)
	w.Run(30 * second)
	for _, n := range fleet {
		n.LoseProbe = func(int) bool { return random.IntN(100) < 36 }
	}
	for _, n := range fleet[:20] {
		n.Unpowered = true
		w.Run(25 * second)
	}
	w.Run(20 * second)
	w.want("online silent", fleet[:20]...)
}

func TestWitnessThatDiesIsJudgedNoLater(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 10, 10*second)
	w.Run(30 * second)
	fleet[0].Unpowered = true
	w.Run(16 * second)
	witness := fleet[8]
	witness.Unpowered = true
	if witness.Probed == 0 {
		t.Fatal("it was not called as a witness")
	}
	w.Run(30 * second)
	w.want("online silent", fleet[0], witness)
	w.wantDecided(witness, witness.LastBeat, 19500*time.Millisecond)
}

func TestNeighboursThatAreHeardInTimeAreNotProbed(t *testing.T) {
	w := newWorld(t, Config{})
	others := w.fleet("other", 10, 20*second)
	n := w.Device("d", time.Minute).Connect()
	w.Run(10 * time.Minute)
	n.Unpowered = true
	w.Run(10 * time.Minute)
	w.want("online silent", n)
	for _, other := range others {
		if other.Probed > 0 {
			t.Fatalf("%s was probed %d times", other.Name, other.Probed)
		}
	}
}

func TestHostThatAnswersAgainAfterItsKeepaliveRanOutIsGivenTimeToConnect(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	radio := w.Add(sim.Switch, "radio", w.LAN)
	n := w.fleetBehind(radio, "d", 1, 5*time.Minute)[0]
	n.Redial = func() time.Duration { return 20 * second }
	w.Run(20 * time.Minute)
	radio.Dead = true
	for n.Conn != nil {
		w.Run(second)
	}
	radio.Dead = false
	w.Run(time.Hour)
	w.want("online", n)
}

func TestDeviceWithItsPeriodSetIsJudgedByItsConnectionOnceItHasStayed(t *testing.T) {
	w := newWorld(t, Config{Periods: []Period{{Devices: []string{"*"}, Every: 20 * second}}})
	fleet := w.fleet("d", 3, 20*second)
	w.Run(20 * second)
	fleet[0].Kill()
	fleet[1].Frozen = true
	w.Run(5 * second)
	w.want("online crashed", fleet[0])
	w.Run(30 * second)
	w.want("online hung", fleet[1])
}

func TestProbesThatGetLostJustAsTheKeepaliveRunsOutAreNoDeath(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	n := w.Device("d", 5*time.Minute)
	n.Keepalive, n.Deaf, n.LoseProbe = 15*second, true, func(i int) bool { return i > 3 }
	n.Connect()
	w.Run(20 * time.Minute)
	n.Frozen = true // as if its ping were waiting to be resent
	w.Run(45 * second)
	n.Connect()
	w.want("online", n)
}
