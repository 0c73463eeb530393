package liveness

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestRestartIsNoNewsExceptOfTheDead(t *testing.T) {
	for _, period := range []time.Duration{0, second, 10 * second, time.Hour} {
		w := newWorld(t, Config{})
		fleet := w.fleet("d", 12, period)
		w.run(4*period + time.Minute)
		failed, died, healthy := fleet[0], fleet[1], fleet[2:]
		failed.close(edge.EndedByEOF)
		w.run(10 * second)
		seen := died.present().LastSeen
		w.restart(5 * second)
		writes := w.writes
		if v := died.present(); v.Cause != report.GatewayRestart || v.LastSeen != seen || v.PeriodMS != period.Milliseconds() {
			t.Fatalf("period %v: after the restart, %+v", period, v)
		}
		for _, n := range healthy {
			w.run(3 * second)
			n.connect()
		}
		if w.writes != writes {
			t.Fatalf("period %v: the devices' return cost %d writes", period, w.writes-writes)
		}
		w.run(2*period + 2*time.Minute)
		w.want("online", healthy...)
		w.want("online crashed", failed)
		w.want("online gateway_restart silent", died)
		died.wantEvidence("since the gateway started")
	}
}

func TestSwitchThatDiedWhileTheGatewayWasOffFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := append(w.fleet("quick", 2, second), w.fleet("slow", 3, time.Minute)...)
	w.run(5 * time.Minute)
	w.restart(second)
	w.run(5 * time.Minute)
	w.want("online gateway_restart segment_silent", fleet...)
}

func TestLongDowntimeAllowsForBackoff(t *testing.T) {
	w := newWorld(t, Config{ForgetAfter: 24 * time.Hour})
	fleet := w.fleet("d", 3, second)
	w.run(time.Minute)
	w.restart(48 * time.Hour)
	fleet[0].connect()
	fleet[1].connect()
	w.run(9 * time.Minute)
	fleet[2].connect()
	w.run(time.Minute)
	if w.want("online gateway_restart online", fleet[2]); w.forgotten != nil {
		t.Fatalf("forgotten: %v", w.forgotten)
	}
}

func FuzzRestore(f *testing.F) {
	w := newWorld(f, Config{})
	w.fleet("d", 2, second)[0].unpowered = true
	w.run(3 * time.Minute)
	for _, value := range w.stored {
		for cut := range value {
			f.Add(value[:cut+1])
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		w := newWorld(t, Config{})
		if w.judge.Restore("d", value, Downtime{Age: func(clock.Stamp) time.Duration { return time.Hour }}) != nil {
			return
		}
		w.run(time.Hour)
		w.node("d", second).connect()
		w.run(10 * second)
		if history, _ := w.judge.History("d", w.now); history[len(history)-1].State != report.Online {
			t.Fatalf("a device that sends heartbeats has the history %v", history)
		}
	})
}

func TestGatewayCrashKeepsTheLastSightingWithinAPeriod(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	w.run(5*time.Hour + 3*second)
	w.start(0, w.judge.stamp(w.now))
	if off := n.lastBeat.Sub(n.present().LastSeen.At); off < 0 || off > n.period {
		t.Fatalf("last_seen is %v early", off)
	}
}

func TestFleetThatReturnsSlowlyFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 60, 10*second)
	w.run(time.Minute)
	w.restart(second)
	for _, n := range fleet {
		n.connect()
		if w.run(second); w.judge.Counts()[report.Failed] != 0 {
			t.Fatalf("while they wait their turn: %v", w.judge.Counts())
		}
	}
}
