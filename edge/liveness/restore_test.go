package liveness_test

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestRestartIsNoNewsExceptOfTheDead(t *testing.T) {
	for _, period := range []time.Duration{0, second, 10 * second, time.Hour} {
		w := newWorld(t, Config{})
		fleet := w.fleet("d", 12, period)
		w.Run(4*period + time.Minute)
		failed, died, healthy := fleet[0], fleet[1], fleet[2:]
		failed.Close(edge.EndedByEOF)
		w.Run(10 * second)
		seen := present(died).LastSeen
		w.Restart(5 * second)
		writes := w.Writes
		if v := present(died); v.Cause != report.GatewayRestart || v.LastSeen != seen || v.PeriodMS != period.Milliseconds() {
			t.Fatalf("period %v: after the restart, %+v", period, v)
		}
		for _, n := range healthy {
			w.Run(3 * second)
			n.Connect()
		}
		if w.Writes != writes {
			t.Fatalf("period %v: the devices' return cost %d writes", period, w.Writes-writes)
		}
		w.Run(2*period + 2*time.Minute)
		w.want("online", healthy...)
		w.want("online crashed", failed)
		w.want("online gateway_restart silent", died)
		w.wantEvidence(died, "since the gateway started")
	}
}

func TestSwitchThatDiedWhileTheGatewayWasOffFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := append(w.fleet("quick", 2, second), w.fleet("slow", 3, time.Minute)...)
	w.Run(5 * time.Minute)
	w.LAN.Dead = true
	w.Restart(second)
	w.Run(5 * time.Minute)
	w.want("online gateway_restart segment_silent", fleet...)
}

func TestLongDowntimeAllowsForBackoff(t *testing.T) {
	w := newWorld(t, Config{ForgetAfter: 24 * time.Hour})
	fleet := w.fleet("d", 3, second)
	w.Run(time.Minute)
	w.Restart(48 * time.Hour)
	fleet[0].Connect()
	fleet[1].Connect()
	w.Run(9 * time.Minute)
	fleet[2].Connect()
	w.Run(time.Minute)
	w.want("online gateway_restart online", fleet[2])
	if w.Forgotten != nil {
		t.Fatalf("forgotten: %v", w.Forgotten)
	}
}

func FuzzRestore(f *testing.F) {
	w := newWorld(f, Config{})
	w.fleet("d", 2, second)[0].Unpowered = true
	w.Run(3 * time.Minute)
	for _, value := range w.Stored {
		for cut := range value {
			f.Add(value[:cut+1])
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		w := newWorld(t, Config{})
		if w.Judge.Restore("d", value, liveness.Downtime{Age: func(clock.Stamp) time.Duration { return time.Hour }}) != nil {
			return
		}
		w.Run(time.Hour)
		w.Device("d", second).Connect()
		w.Run(10 * second)
		if history, _ := w.Judge.History("d", w.Now); history[len(history)-1].State != report.Online {
			t.Fatalf("a device that sends heartbeats has the history %v", history)
		}
	})
}

func TestGatewayCrashKeepsTheLastSightingWithinAPeriod(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second).Connect()
	w.Run(5*time.Hour + 3*second)
	w.Start(0, clock.Stamp{Boot: 1, At: w.Now})
	if off := n.LastBeat.Sub(present(n).LastSeen.At); off < 0 || off > n.Period {
		t.Fatalf("last_seen is %v early", off)
	}
}

func TestFleetThatReturnsSlowlyFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 60, 10*second)
	w.Run(time.Minute)
	w.Restart(second)
	for _, n := range fleet {
		n.Connect()
		w.Run(second)
		if w.Judge.Counts()[report.Failed] != 0 {
			t.Fatalf("while they wait their turn: %v", w.Judge.Counts())
		}
	}
}
