package liveness

import (
	"fmt"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
)

func TestCrashIsFoundWhetherOrNotThePeriodIsKnown(t *testing.T) {
	for _, lifetime := range []time.Duration{0, 15 * second, time.Hour} {
		for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByReset} {
			w := newWorld(t, Config{})
			n := w.node("d", 10*second).connect()
			w.run(lifetime)
			n.close(how)
			died := w.now
			w.run(time.Minute)
			w.want("online crashed", n)
			if n.wantDecided(died, 4500*time.Millisecond); n.last().Since.At != died {
				t.Fatalf("the crash is dated %v off", n.last().Since.At.Sub(died))
			}
		}
	}
}

func TestDeviceThatStopsBeforeItsPeriodIsKnownIsJudgedByKeepalive(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 3, 10*second)
	frozen, off := w.node("frozen", 10*second).connect(), w.node("off", 10*second).connect()
	frozen.frozen, off.unpowered = true, true
	w.run(95 * second)
	w.want("online hung", frozen)
	w.want("online silent", off)
}

func TestQuickReconnectAndTakeoverAreNoNews(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	w.run(time.Minute)
	writes := w.writes
	for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByTakeover, edge.EndedByReset, edge.EndedByGateway} {
		n.close(how)
		w.run(3 * second)
		n.connect()
		w.run(37 * second)
	}
	if w.want("online", n); w.writes != writes || n.present().PeriodMS != 10_000 {
		t.Fatalf("%d writes, and the period is %d ms", w.writes-writes, n.present().PeriodMS)
	}
}

func TestSlowReconnectIsLearned(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	for range 5 {
		w.run(time.Minute)
		n.close(edge.EndedByEOF)
		w.run(25 * second)
		n.connect()
	}
	w.run(time.Minute)
	w.want("online crashed online", n)
	n.wantEvidence("Back after 25 s, on a new connection")
	n.close(edge.EndedByEOF)
	died := w.now
	w.run(time.Minute)
	w.want("online crashed online crashed", n)
	n.wantDecided(died, 26*second)
}

func TestHandshakeUnderWayHoldsOffTheVerdict(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.run(time.Minute)
	for _, n := range fleet {
		n.close(edge.EndedByEOF)
		w.judge.Accepted(n.address, w.now)
	}
	died := w.now
	w.run(12 * second)
	fleet[0].connect()
	w.run(time.Minute)
	w.want("online", fleet[0])
	w.want("online crashed", fleet[1])
	fleet[1].wantDecided(died, 20*second)
}

func TestDisconnectIsLeft(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	w.run(time.Minute)
	n.close(edge.EndedByDisconnect)
	w.run(time.Hour)
	w.want("online left", n)
	n.connect()
	w.run(time.Minute)
	w.want("online left online", n)
}

func TestCloseByTheGatewayIsNeverAFailure(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("revoked", 10*second).connect()
	w.run(time.Minute)
	n.close(edge.EndedByGateway)
	w.run(time.Hour)
	w.restart(second)
	w.run(time.Hour)
	w.want("online throttled", n)
	n.wantEvidence("The gateway closed or refused its connection")
}

func TestCableOut(t *testing.T) {
	eachTiming(t, func(_ *testing.T, w *world, fleet []*node, bound time.Duration) {
		w.carrier(false)
		cut := w.now
		w.run(40 * second)
		w.want("online lan_down", fleet...)
		fleet[0].wantDecided(cut, second/2)
		fleet[0].wantEvidence("lan0 has no carrier")

		fleet[0].unpowered = true
		w.carrier(true)
		w.run(28 * second)
		for _, n := range fleet[1:] {
			if n.conn == nil {
				n.connect()
			}
		}
		w.run(time.Minute + bound)
		w.want("online lan_down silent", fleet[0])
		w.want("online lan_down online", fleet[1:]...)
	})
}

func TestFlappingCarrierIsDamped(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", second).connect()
	w.run(10 * second)
	for range 30 {
		w.carrier(false)
		w.run(2 * second)
		w.carrier(true)
		w.run(5 * second)
	}
	w.want("online lan_down online lan_down online lan_down online", n)
}

func TestGatewayStallFailsNobody(t *testing.T) {
	for _, length := range []time.Duration{2 * second, 30 * second, time.Hour} {
		w := newWorld(t, Config{})
		fleet := w.fleet("d", 5, 10*second)
		for _, n := range fleet {
			n.conn.keepalive, n.keepalive = 0, 0
		}
		w.run(time.Minute)
		dead, impatient := fleet[0], fleet[1]
		dead.unpowered = true
		w.stall(length)
		if length > 2*second {
			impatient.beat()
			impatient.close(edge.EndedByEOF) // it gave up waiting for an answer
			w.run(30 * second)
			impatient.connect()
		}
		w.run(time.Hour)
		w.want("online", fleet[2:]...)
		if length == 2*second {
			w.want("online silent", dead)
		} else {
			w.want("online gateway_stall silent", dead)
			w.want("online gateway_stall online", impatient)
		}
		if got := fleet[2].present().PeriodMS; got != 10_000 {
			t.Fatalf("the period is %d ms", got)
		}
	}
}

func TestThrottlingFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, second)
	w.run(time.Minute)
	for _, n := range fleet {
		w.judge.Held(n.conn, true, w.now)
	}
	w.run(50 * second)
	w.want("online throttled", fleet...)
	fleet[0].beat()
	w.judge.Held(fleet[0].conn, false, w.now)
	fleet[1].close(edge.EndedByEOF) // it gave up
	w.run(30 * second)
	fleet[1].connect()
	w.run(time.Hour)
	w.want("online throttled online", fleet...)
}

func TestUnreadBytesAreTheGatewaysFault(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", second)
	n.keepalive = 0
	n.connect()
	w.run(time.Minute)
	n.frozen = true
	for range 200 {
		w.run(300 * time.Millisecond)
		w.judge.Probed(n.conn, Sample{Unread: true}, w.now)
	}
	if state := n.present().State; state == report.Failed {
		t.Fatalf("it is %s while its data waits unread", state)
	}
}

func TestClientWithoutHeartbeatsIsJudgedByItsConnection(t *testing.T) {
	w := newWorld(t, Config{})
	var clients []*node
	for i := range 7 {
		clients = append(clients, w.node(fmt.Sprint("c", i), 0).connect())
	}
	w.run(time.Hour)
	if w.probes != 0 {
		t.Fatalf("%d probes were sent while all was well", w.probes)
	}
	clients[0].close(edge.EndedByEOF)
	clients[1].close(edge.EndedByDisconnect)
	clients[2].frozen, clients[3].unpowered = true, true
	w.run(2 * time.Minute)
	for i, story := range []string{"online crashed", "online left", "online hung", "online silent", "online"} {
		w.want(story, clients[i])
	}
	w.deadSwitch = true
	w.run(2 * time.Minute)
	w.want("online segment_silent", clients[4:]...)
	w.deadSwitch = false
	for _, n := range clients {
		n.connect()
	}
	if w.run(time.Minute); w.judge.Counts()[report.Online] != len(clients) {
		t.Fatalf("after their return: %v", w.judge.Counts())
	}
}

func TestAllIsWellCostsLittle(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("d", 100, 10*second)
	w.run(time.Minute)
	sweeps, writes := w.sweeps, w.writes
	w.run(1000 * second)
	if sweeps = w.sweeps - sweeps; sweeps > 1000 || w.writes != writes || w.probes != 0 {
		t.Fatalf("in 1,000 s: %d sweeps, %d writes, %d probes", sweeps, w.writes-writes, w.probes)
	}
	idle := newWorld(t, Config{})
	if idle.run(24 * time.Hour); idle.sweeps > 1 {
		t.Fatalf("an empty roster was swept %d times", idle.sweeps)
	}
}

func TestDeviceRefusedForLackOfRoomIsNotFailed(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.run(time.Minute)
	fleet[0].close(edge.EndedByEOF)
	fleet[1].close(edge.EndedByEOF)
	w.run(2 * second)
	for range 20 {
		w.judge.Refused("d0", w.now)
		w.run(20 * second)
		w.judge.Refused("d1", w.now)
	}
	w.want("online throttled", fleet[0])
	w.want("online crashed throttled", fleet[1])
}

func TestCrashDuringAStallIsCrashed(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.fleet("d", 3, second)[0]
	w.run(time.Minute)
	w.stall(8 * second)
	n.close(edge.EndedByEOF)
	w.run(time.Minute)
	w.want("online gateway_stall crashed", n)
	n.wantEvidence("without DISCONNECT")
}

func TestCrashOnALossyLinkLeavesTimeForTheCloseToBeResent(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 2, 10*second)
	w.run(time.Minute)
	died := w.now
	w.run(3 * second)
	for _, n := range fleet {
		w.judge.devices[n.name].shaky = w.now.Add(shakyFor)
		n.close(edge.EndedByEOF)
	}
	w.run(15 * second)
	w.judge.Accepted(fleet[1].address, w.now)
	w.run(3 * second)
	fleet[1].connect()
	w.run(time.Minute)
	w.want("online crashed", fleet[0])
	fleet[0].wantDecided(died, 20*second)
	w.want("online", fleet[1])
}

func TestResetThatANudgeDrewIsNotCalledProofOfACrash(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	w.run(time.Minute)
	for n.frozen = true; n.nudged == 0; {
		w.run(100 * time.Millisecond)
	}
	n.close(edge.EndedByReset)
	w.run(time.Minute)
	n.wantEvidence("a DISCONNECT may have been lost")
}

func TestRevokedKeyFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	resident, visitor := w.node("resident", second).connect(), w.visitor("visitor", second, edge.EndedByDisconnect)
	dead := w.visitor("dead", second, edge.EndedByDisconnect)
	w.run(time.Minute)
	dead.unpowered = true
	w.run(time.Minute)
	for _, n := range w.nodes {
		w.judge.Revoked(n.name, w.now)
		n.close(edge.EndedByGateway)
		n.frozen = true
	}
	w.run(3 * second)
	if v := resident.present(); v.State != report.Late || v.Evidence[0] != sayGatewayClosed.plain().String() {
		t.Fatalf("meanwhile: %+v", v)
	}
	w.run(time.Hour)
	w.want("online throttled", resident, visitor)
	w.want("online silent", dead)
}
