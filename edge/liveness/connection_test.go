package liveness_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
)

func TestCrashIsFoundWhetherOrNotThePeriodIsKnown(t *testing.T) {
	for _, lifetime := range []time.Duration{0, 15 * second, time.Hour} {
		for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByReset} {
			w := newWorld(t, Config{})
			n := w.Device("d", 10*second).Connect()
			w.Run(lifetime)
			n.Close(how)
			died := w.Now
			w.Run(time.Minute)
			w.want("online crashed", n)
			w.wantDecided(n, died, 4500*time.Millisecond)
			if last(n).Since.At != died {
				t.Fatalf("the crash is dated %v off", last(n).Since.At.Sub(died))
			}
		}
	}
}

func TestDeviceThatStopsBeforeItsPeriodIsKnownIsJudgedByKeepalive(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 3, 10*second)
	frozen, off := w.Device("frozen", 10*second).Connect(), w.Device("off", 10*second).Connect()
	frozen.Frozen, off.Unpowered = true, true
	w.Run(95 * second)
	w.want("online hung", frozen)
	w.want("online silent", off)
}

func TestQuickReconnectAndTakeoverAreNoNews(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second).Connect()
	w.Run(time.Minute)
	writes := w.Writes
	for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByTakeover, edge.EndedByReset, edge.EndedByGateway} {
		n.Close(how)
		w.Run(3 * second)
		n.Connect()
		w.Run(37 * second)
	}
	w.want("online", n)
	if w.Writes != writes || present(n).PeriodMS != 10_000 {
		t.Fatalf("%d writes, and the period is %d ms", w.Writes-writes, present(n).PeriodMS)
	}
}

func TestSlowReconnectIsLearned(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second).Connect()
	for range 5 {
		w.Run(time.Minute)
		n.Close(edge.EndedByEOF)
		w.Run(25 * second)
		n.Connect()
	}
	w.Run(time.Minute)
	w.want("online crashed online", n)
	w.wantEvidence(n, "Back after 25 s, on a new connection")
	n.Close(edge.EndedByEOF)
	died := w.Now
	w.Run(time.Minute)
	w.want("online crashed online crashed", n)
	w.wantDecided(n, died, 29*second)
}

func TestHandshakeUnderWayHoldsOffTheVerdict(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.Run(time.Minute)
	for _, n := range fleet {
		n.Close(edge.EndedByEOF)
		w.Judge.Accepted(n.Address, w.Now)
	}
	died := w.Now
	w.Run(12 * second)
	fleet[0].Connect()
	w.Run(time.Minute)
	w.want("online", fleet[0])
	w.want("online crashed", fleet[1])
	w.wantDecided(fleet[1], died, 20*second)
}

func TestDisconnectSoonAfterShowingAPeriodIsLeft(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", second/4).Connect()
	w.Run(1900 * time.Millisecond)
	n.Close(edge.EndedByDisconnect)
	w.Run(time.Hour)
	w.want("online left", n)
}

func TestDisconnectIsLeft(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second).Connect()
	w.Run(time.Minute)
	n.Close(edge.EndedByDisconnect)
	w.Run(time.Hour)
	w.want("online left", n)
	n.Connect()
	w.Run(time.Minute)
	w.want("online left online", n)
}

func TestDeviceIsJudgedAgainOnceTheGatewayStopsRefusingIt(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 3, 10*second)
	w.Run(time.Minute)
	backsOff, dies := fleet[0], fleet[1]
	backsOff.Close(edge.EndedByGateway)
	dies.Close(edge.EndedByGateway)
	for wait := second; wait < 5*time.Minute; wait *= 2 {
		for range wait / second {
			w.Run(second)
			w.Judge.Refused(dies.Name, w.Now)
		}
		w.Judge.Refused(backsOff.Name, w.Now)
	}
	w.want("online throttled", backsOff, dies)
	w.wantEvidence(dies, "The gateway closed or refused its connection")
	drained := w.Now
	w.Run(512 * second)
	backsOff.Connect()
	w.want("online throttled silent", dies)
	w.wantDecided(dies, drained, time.Minute)
	w.Run(time.Minute)
	w.want("online throttled online", backsOff)
}

func TestCableOut(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		w.Carrier(w.LAN, false)
		cut := w.Now
		w.Run(40 * second)
		w.want("online lan_down", fleet...)
		w.wantDecided(fleet[0], cut, second/2)
		w.wantEvidence(fleet[0], "lan0 has no carrier")

		fleet[0].Unpowered = true
		w.Carrier(w.LAN, true)
		w.Run(28 * second)
		for _, n := range fleet[1:] {
			if n.Conn == nil {
				n.Connect()
			}
		}
		w.Run(time.Minute + bound)
		w.want("online lan_down silent", fleet[0])
		w.want("online lan_down online", fleet[1:]...)
	})
}

func TestFlappingCarrierIsDamped(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", second).Connect()
	w.Run(10 * second)
	for range 30 {
		w.Carrier(w.LAN, false)
		w.Run(2 * second)
		w.Carrier(w.LAN, true)
		w.Run(5 * second)
	}
	w.want("online lan_down online lan_down online lan_down online", n)
}

func TestGatewayStallFailsNobody(t *testing.T) {
	for _, length := range []time.Duration{2 * second, 30 * second, time.Hour} {
		w := newWorld(t, Config{})
		fleet := w.fleet("d", 5, 10*second)
		for _, n := range fleet {
			n.Keepalive = 0
			n.Connect()
		}
		w.Run(time.Minute)
		dead, impatient := fleet[0], fleet[1]
		dead.Unpowered = true
		w.Stall(length)
		if length > 2*second {
			impatient.Beat()
			impatient.Close(edge.EndedByEOF) // it gave up waiting for an answer
			w.Run(30 * second)
			impatient.Connect()
		}
		w.Run(time.Hour)
		w.want("online", fleet[2:]...)
		if length == 2*second {
			w.want("online silent", dead)
		} else {
			w.want("online gateway_stall silent", dead)
			w.want("online gateway_stall online", impatient)
		}
		if got := present(fleet[2]).PeriodMS; got != 10_000 {
			t.Fatalf("the period is %d ms", got)
		}
	}
}

func TestThrottlingFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, second)
	w.Run(time.Minute)
	for _, n := range fleet {
		n.Hold(true)
	}
	w.Run(50 * second)
	w.want("online throttled", fleet...)
	fleet[0].Beat()
	fleet[0].Hold(false)
	fleet[1].Close(edge.EndedByEOF) // it gave up
	w.Run(30 * second)
	fleet[1].Connect()
	w.Run(time.Hour)
	w.want("online throttled online", fleet...)
}

func TestUnreadBytesAreTheGatewaysFault(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", second)
	n.Keepalive = 0
	n.Connect()
	w.Run(time.Minute)
	n.Frozen = true
	for range 200 {
		w.Run(300 * time.Millisecond)
		w.Judge.Probed(n.Conn, liveness.Sample{Unread: true}, w.Now)
	}
	if state := present(n).State; state == report.Failed {
		t.Fatalf("it is %s while its data waits unread", state)
	}
}

func TestClientWithoutHeartbeatsIsJudgedByItsConnection(t *testing.T) {
	w := newWorld(t, Config{})
	var clients []*node
	for i := range 7 {
		clients = append(clients, w.Device(fmt.Sprint("c", i), 0).Connect())
	}
	w.Run(time.Hour)
	if w.Probes != 0 {
		t.Fatalf("%d probes were sent while all was well", w.Probes)
	}
	clients[0].Close(edge.EndedByEOF)
	clients[1].Close(edge.EndedByDisconnect)
	clients[2].Frozen, clients[3].Unpowered = true, true
	w.Run(2 * time.Minute)
	for i, story := range []string{"online crashed", "online left", "online hung", "online silent", "online"} {
		w.want(story, clients[i])
	}
	w.LAN.Dead = true
	w.Run(2 * time.Minute)
	w.want("online segment_silent", clients[4:]...)
	w.LAN.Dead = false
	for _, n := range clients {
		n.Connect()
	}
	w.Run(time.Minute)
	if w.Judge.Counts()[report.Online] != len(clients) {
		t.Fatalf("after their return: %v", w.Judge.Counts())
	}
}

func TestAllIsWellCostsLittle(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("d", 100, 10*second)
	w.Run(time.Minute)
	sweeps, writes := w.Sweeps, w.Writes
	w.Run(1000 * second)
	sweeps = w.Sweeps - sweeps
	if sweeps > 1000 || w.Writes != writes || w.Probes != 0 {
		t.Fatalf("in 1,000 s: %d sweeps, %d writes, %d probes", sweeps, w.Writes-writes, w.Probes)
	}
	idle := newWorld(t, Config{})
	idle.Run(24 * time.Hour)
	if idle.Sweeps > 1 {
		t.Fatalf("an empty roster was swept %d times", idle.Sweeps)
	}
}

func TestDeviceRefusedForLackOfRoomIsNotFailed(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.Run(time.Minute)
	fleet[0].Close(edge.EndedByEOF)
	fleet[1].Close(edge.EndedByEOF)
	w.Run(2 * second)
	for range 20 {
		w.Judge.Refused("d0", w.Now)
		w.Run(20 * second)
		w.Judge.Refused("d1", w.Now)
	}
	w.want("online throttled", fleet[0])
	w.want("online crashed throttled", fleet[1])
}

func TestCrashDuringAStallIsCrashed(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.fleet("d", 3, second)[0]
	w.Run(time.Minute)
	w.Stall(8 * second)
	n.Close(edge.EndedByEOF)
	w.Run(time.Minute)
	w.want("online gateway_stall crashed", n)
	w.wantEvidence(n, "without DISCONNECT")
}

func TestCrashOnALossyLinkLeavesTimeForTheCloseToBeResent(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	for _, n := range fleet {
		n.LoseProbe = func(i int) bool { return i == 2 }
	}
	w.Run(time.Minute)
	for _, n := range fleet {
		n.NextBeat = n.NextBeat.Add(5 * second)
	}
	w.Run(time.Minute)
	died := w.Now
	w.Run(3 * second)
	for _, n := range fleet {
		n.Close(edge.EndedByEOF)
	}
	w.Run(15 * second)
	w.Judge.Accepted(fleet[1].Address, w.Now)
	w.Run(3 * second)
	fleet[1].Connect()
	w.Run(time.Minute)
	w.want("online crashed", fleet[0])
	w.wantDecided(fleet[0], died, 20*second)
	w.want("online", fleet[1])
}

func TestRevokedKeyFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	resident, visitor := w.Device("resident", second).Connect(), w.visitor("visitor", second, edge.EndedByDisconnect)
	dead := w.visitor("dead", second, edge.EndedByDisconnect)
	w.Run(time.Minute)
	dead.Unpowered = true
	w.Run(time.Minute)
	for _, n := range w.Devices {
		w.Judge.Revoked(n.Name, w.Now)
		n.Close(edge.EndedByRevocation)
		n.Frozen = true
	}
	w.Run(second)
	w.want("online revoked", resident, visitor)
	w.Restart(second)
	w.Run(time.Hour)
	w.want("online revoked", resident, visitor)
	w.want("online silent revoked", dead)
	resident.Connect()
	w.Run(time.Minute)
	w.want("online revoked online", resident)
}

func TestRevokedSharedKeyFailsNoSleeper(t *testing.T) {
	w := newWorld(t, Config{})
	for i, key := range []string{"old", "old", "new"} {
		n := w.Device(fmt.Sprint("d", i), time.Minute)
		n.Proven, n.Key, n.Visits = false, key, edge.EndedByDisconnect
	}
	dead, shutOut, moved := w.Devices[0], w.Devices[1], w.Devices[2]
	w.Run(10 * time.Minute)
	dead.Unpowered = true
	w.Run(10 * time.Minute)
	w.Restart(second)
	w.Judge.Revoked("old", w.Now)
	shutOut.Frozen = true
	w.Run(time.Hour)
	w.want("online silent", dead)
	w.want("online revoked", shutOut)
	w.want("online", moved)
}

func TestFrequentStallsDoNotHideAFailure(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.visitor("d", 10*time.Minute, edge.EndedByDisconnect)
	w.Run(time.Hour)
	n.Unpowered = true
	for range 20 {
		w.Run(3*time.Minute + 7*second)
		w.Stall(2 * second)
	}
	if present(n).Cause != report.Silent {
		t.Fatal(w.details("d"))
	}
}

func TestGatewayThatLosesItsAddressFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.Run(time.Minute)
	w.LAN.Dead, w.Local = true, w.Local.Next()
	w.Sweep()
	w.Run(time.Hour)
	w.want("online lan_down", fleet...)
	w.wantEvidence(fleet[0], "no longer has the address 10.0.0.1")
}
