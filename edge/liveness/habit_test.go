package liveness_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const day = 24 * time.Hour

func (w *world) alarms(n *node, after clock.Instant) (count int) {
	for _, v := range w.Told[n.Name] {
		if v.State == report.Failed && v.Decided.At > after {
			count++
		}
	}
	return count
}

func TestDeviceThatReportsOnChange(t *testing.T) {
	w := newWorld(t, Config{})
	for i := range 4 {
		n := w.Device(fmt.Sprint("d", i), time.Minute)
		n.Gap = func() time.Duration {
			return min(time.Duration(w.Random.ExpFloat64()*float64(time.Minute)), 5*time.Minute)
		}
		w.redial(n.Connect())
	}
	w.Run(day)
	w.Restart(second)
	probes := w.Probes
	w.Run(day)
	for _, n := range w.Devices {
		if w.alarms(n, 0) > 1 || !strings.Contains(fmt.Sprint(present(n).Evidence), "irregular") {
			t.Fatalf("%v\n%s", present(n).Evidence, w.details(n.Name))
		}
	}
	if w.Probes != probes {
		t.Fatalf("%d probes were sent on the second day", w.Probes-probes)
	}
	stops, off := w.Devices[0], w.Devices[1]
	stops.Period, off.Unpowered = 0, true
	w.Run(time.Hour)
	w.wantDecided(stops, stops.LastBeat, 9*time.Minute)
	w.wantDecided(off, off.LastBeat, 5*time.Minute+100*second)
}

func TestGapThatEndedWellRaisesOneAlarm(t *testing.T) {
	for name, away := range map[string]func(*node){
		"pause": func(n *node) { n.Frozen = true }, "blackout": func(n *node) { n.Behind.Dead = true },
		"restart": (*node).Kill, "power cut": func(n *node) { n.Unpowered = true },
	} {
		for _, length := range []time.Duration{40 * second, 4 * time.Minute, 9 * time.Hour} {
			w := newWorld(t, Config{})
			n := w.fleetBehind(w.Add(sim.Switch, "radio", w.LAN), "d", 1, max(20*second, length/500))[0]
			n.Redial = func() time.Duration { return second }
			w.redial(w.fleet("other", 1, time.Minute)...)
			w.Run(time.Hour)
			for i := range 4 {
				away(n)
				w.Run(length)
				n.Behind.Dead = false
				n.Revive()
				w.Run(time.Hour)
				w.Restart(time.Duration(i) * second)
				w.Run(day - time.Hour - length)
			}
			if w.alarms(n, 0) > 1 || present(n).State != report.Online {
				t.Fatalf("a daily %s of %v:\n%s", name, length, w.details(n.Name))
			}
			w.Run(15 * time.Hour)
			n.Behind.Dead = true
			w.Run(time.Hour)
			w.wantDecided(n, n.LastBeat, 6*time.Minute)
		}
	}
}

func TestSleeperThatSendsTwoReadingsAndVanishes(t *testing.T) {
	for _, period := range []time.Duration{8 * second, 30 * second, 10 * time.Minute} {
		for _, ending := range []edge.Ending{sim.Vanishes, edge.EndedByEOF, edge.EndedByDisconnect} {
			for _, configured := range []bool{true, false} {
				var config Config
				if configured {
					config.Periods = []Period{{Devices: []string{"d"}, Every: period}}
				} else if ending == edge.EndedByEOF && period < 12*second {
					continue // that is a crash loop
				}
				w := newWorld(t, config)
				w.fleet("other", 2, 10*second)
				n := w.Device("d", 0)
				n.Keepalive = 3 * second
				for range 20 {
					n.Connect().Publish("gate/d/heartbeat", "")
					w.Run(second)
					n.Publish("gate/d/heartbeat", "")
					if ending != sim.Vanishes {
						n.Close(ending)
					}
					n.Unpowered = true
					w.Run(period - second)
				}
				if alarms := w.alarms(n, 0); alarms > 1 || configured && w.Story("d") != "online" || present(n).PeriodMS != period.Milliseconds() {
					t.Fatalf("period %v, ending %d, configured %v: %+v\n%s", period, ending, configured, present(n), w.details("d"))
				}
				stopped := w.Now
				w.Run(period + time.Minute)
				w.wantDecided(n, stopped, period/2+6*second)
			}
		}
	}
}

func TestCrashLoopIsNews(t *testing.T) {
	for _, perMinute := range []time.Duration{7, 12, 21} {
		for _, lives := range []time.Duration{0, second, 2500 * time.Millisecond} {
			for _, wasHealthy := range []bool{true, false} {
				w := newWorld(t, Config{})
				n := w.Device("d", 10*second)
				if wasHealthy {
					n.Connect()
					w.Run(time.Minute)
				}
				for i := range 3 * perMinute {
					n.Connect()
					w.Run(lives)
					n.Close(edge.EndedByEOF)
					w.Run(time.Minute/perMinute - lives)
					if i >= 6 && present(n).Cause != report.CrashLoop {
						t.Fatalf("%d a minute, each for %v, after %d:\n%s", perMinute, lives, i, w.details("d"))
					}
				}
				n.Connect()
				w.Run(time.Minute)
				if story := w.Story("d"); !strings.HasSuffix(story, "crash_loop online") || w.alarms(n, 0) > 2 {
					t.Fatalf("%d a minute, each for %v: %q", perMinute, lives, story)
				}
			}
		}
	}
}

func TestLoopOutlastsARestartOfTheGateway(t *testing.T) {
	for how, cause := range map[edge.Ending]string{edge.EndedByEOF: "crash_loop", edge.EndedByTakeover: "duplicate_id"} {
		for _, cycle := range []time.Duration{3 * second, 8500 * time.Millisecond} {
			for _, heals := range []bool{false, true} {
				w := newWorld(t, Config{})
				n := w.Device("d", second).Connect()
				turn := func() {
					for range 20 {
						w.Run(cycle)
						n.Close(how)
						n.Connect()
					}
				}
				turn()
				w.Restart(5 * second)
				n.Connect()
				if !heals {
					turn()
					w.want("online "+cause, n)
				}
				w.Run(40 * second)
				w.want("online "+cause+" online", n)
			}
		}
	}
}

func TestLoopThatEndsInADeathIsNeverCalledOver(t *testing.T) {
	for how, cause := range map[edge.Ending]string{edge.EndedByEOF: "crash_loop", edge.EndedByTakeover: "duplicate_id"} {
		for _, restart := range []bool{false, true} {
			w := newWorld(t, Config{})
			w.redial(w.fleet("other", 2, 10*second)...)
			n := w.Device("d", time.Minute).Connect()
			w.Run(5 * time.Minute)
			for range 20 {
				w.Run(3 * second)
				n.Close(how)
				n.Connect()
			}
			n.Unpowered = true
			if restart {
				w.Restart(5 * second)
			}
			w.Run(10 * time.Minute)
			w.want("online "+cause+" silent", n)
		}
	}
}

func TestCrashLoopThatKeepsNoConfiguredPeriodIsNoSleeper(t *testing.T) {
	for _, cycle := range []time.Duration{1100 * time.Millisecond, 8500 * time.Millisecond} {
		w := newWorld(t, Config{Periods: []Period{{Devices: []string{"*"}, Every: 2 * second}}})
		n := w.Device("d", 2*second)
		for range 8 {
			n.Connect().Close(edge.EndedByEOF)
			w.Run(cycle)
		}
		if present(n).Cause != report.CrashLoop {
			t.Errorf("every %v: %s", cycle, w.details("d"))
		}
	}
}

func TestQuickSleeperThatVanishesIsNoDuplicate(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", time.Hour)
	for range 30 {
		n.Connect()
		w.Run(1700 * time.Millisecond)
		n.Close(edge.EndedByTakeover)
	}
	w.want("online", n)
}

func TestStoppingGatewayFailsNobodyForAnOldEnding(t *testing.T) {
	for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByDisconnect, edge.EndedByKeepalive} {
		w := newWorld(t, Config{})
		n := w.Device("d", 2*second).Connect()
		w.Run(time.Minute)
		n.Close(how)
		n.Connect()
		w.Run(time.Minute)
		n.Close(edge.EndedByShutdown)
		w.Sweep() // the watcher outlives the broker
		w.want("online", n)
	}
}

func TestDeviceThatHasOnlyEverFailedStaysInTheRoster(t *testing.T) {
	w := newWorld(t, Config{})
	w.client("mqttjs_1", "z2m/bridge/state", "offline").Publish("z2m/door/availability", "offline")
	w.redial(w.Devices...)
	n := w.Device("dies at once", 0)
	for range 30 {
		n.Connect().Close(edge.EndedByEOF)
		w.Run(5 * second)
	}
	w.want("crash_loop", n)
	w.Restart(second)
	w.Run(day)
	w.wantOf("door", "reported_offline")
	if w.Forgotten != nil {
		t.Fatalf("forgotten: %v", w.Forgotten)
	}
}

func TestQuickSleeperThatNeverSaysDisconnectNeedsItsPeriodSet(t *testing.T) {
	w := newWorld(t, Config{Periods: []Period{{Devices: []string{"set"}, Every: 5 * second}}})
	set, unset := w.visitor("set", 5*second, edge.EndedByEOF), w.visitor("unset", 5*second, edge.EndedByEOF)
	w.Run(time.Hour)
	w.want("online", set)
	w.wantEvidence(unset, "give its period")
}

func TestSleeperThatReportsOnChangeMayWakeInABurst(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.visitor("door", time.Minute, edge.EndedByEOF)
	n.Gap = func() time.Duration { return 20*second + w.UpTo(10*time.Minute) }
	w.Run(day)
	settled := w.Now
	n.Gap = func() time.Duration { return 3 * second }
	w.Run(n.NextBeat.Sub(w.Now) + time.Minute)
	if w.alarms(n, settled) > 0 {
		t.Fatal(w.details("door"))
	}
}

func TestTwoHostsWithOneID(t *testing.T) {
	for _, period := range []time.Duration{0, 10 * second} {
		for _, retry := range []time.Duration{second, 20 * second} {
			w := newWorld(t, Config{})
			a, b := w.Device("d", period), w.Device("d", period)
			for range 10 {
				for _, pair := range [][2]*node{{a, b}, {b, a}} {
					pair[1].Close(edge.EndedByTakeover)
					pair[0].Connect()
					w.Run(retry)
				}
			}
			if story := w.Story("d"); strings.TrimPrefix(story, "online ") != "duplicate_id" {
				t.Fatalf("period %v, retry %v: %q", period, retry, story)
			}
			w.wantEvidence(a, a.Address.String())
			w.wantEvidence(a, b.Address.String())
			w.Run(2 * time.Minute)
			if present(b).State != report.Online {
				t.Fatalf("with one left: %s", w.details("d"))
			}
		}
	}
}

func TestPhoneThatIsOftenAwayRaisesNoAlarm(t *testing.T) {
	w := newWorld(t, Config{Periods: []Period{{Devices: []string{"*"}, Away: 30 * second}}})
	w.fleet("other", 2, 10*second)
	n := w.fleetBehind(w.Add(sim.Switch, "radio", w.LAN), "phone", 1, 2*second)[0]
	for range 300 {
		w.Run(3*second + w.UpTo(30*second))
		how := w.Random.IntN(3)
		switch how {
		case 0:
			n.Kill()
		case 1:
			n.Frozen = true
		default:
			n.Behind.Dead = true
		}
		w.Run(2*second + w.UpTo(28*second))
		n.Behind.Dead, n.Frozen = false, false
		if how != 1 {
			n.Connect()
		}
	}
	w.want("online", n)
	w.Run(time.Hour)
	n.Kill()
	died := w.Now
	w.Run(time.Minute)
	w.want("online crashed", n)
	w.wantDecided(n, died, 35*second)
}

func TestPhoneIsACrashLoopOnlyIfItTurnsFasterThanItsShortestAbsences(t *testing.T) {
	for absence, want := range map[time.Duration]string{2 * second: "online", second: "online crash_loop"} {
		w := newWorld(t, Config{Periods: []Period{{Devices: []string{"*"}, Away: 30 * second}}})
		n := w.fleet("phone", 1, 2*second)[0]
		for range 40 {
			w.Run(second)
			n.Kill()
			w.Run(absence)
			n.Connect()
		}
		w.want(want, n)
	}
}

func TestDeviceWithNoKeepaliveAndNoPeriodIsStillWatched(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	once, never := w.Device("once", time.Hour), w.Device("never", 0)
	once.Keepalive, never.Keepalive = 0, 0
	once.Connect().Unpowered = true
	never.Connect()
	w.Run(time.Hour)
	w.want("online silent", once)
	w.wantDecided(once, once.LastBeat, 50*second)
	never.Unpowered = true
	w.Run(11 * time.Minute)
	w.want("online silent", never)
	never.Unpowered = false
	w.Run(time.Minute)
	w.want("online silent online", never)
}

func TestDevicesThatWaitForOurDiskAreNotHung(t *testing.T) {
	for _, pause := range []time.Duration{2 * second, 7 * second, 40 * second} {
		w := newWorld(t, Config{})
		fleet := w.fleet("d", 10, second)
		for _, n := range fleet {
			n.WaitsForAck = true
		}
		w.Run(time.Minute)
		w.PauseDisk(true)
		w.Run(pause)
		fleet[0].Frozen = true
		w.PauseDisk(false)
		w.Run(2 * time.Minute)
		for _, n := range fleet[1:] {
			if w.alarms(n, 0) > 0 {
				t.Fatalf("a pause of %v:\n%s", pause, w.details(n.Name))
			}
		}
		fleet[1].Frozen = true
		w.Run(6 * second)
		if present(fleet[0]).Cause != report.Hung || present(fleet[1]).Cause != report.Hung {
			t.Fatalf("a pause of %v hid a failure:\n%s%s", pause, w.details("d0"), w.details("d1"))
		}
	}
}

func TestDeviceThatDropsItsFirstConnectionsIsNoSleeper(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", time.Minute)
	for range 4 {
		n.Connect().Close(edge.EndedByReset)
		w.Run(3 * second)
	}
	n.Connect()
	w.Run(time.Hour)
	w.want("online", n)
}

func TestLastNightsBlackoutDoesNotUpsetTonights(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 30*second).Connect()
	w.redial(n)
	for range 6 {
		w.Run(14 * time.Hour)
		n.Unpowered = true
		w.Run(10 * time.Hour)
		n.Revive()
	}
	w.want("online silent online", n)
}

func TestJitterOfAThirdDrawsNoProbes(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", time.Minute)
	n.Gap = func() time.Duration { return 42*second + w.UpTo(36*second) }
	n.Connect()
	w.Run(day)
	n.Probed = 0
	w.Run(7 * day)
	if n.Probed > 0 {
		t.Fatalf("it was probed %d times", n.Probed)
	}
}

func TestFleetThatSlowsDownTogetherIsNoIncidentForGood(t *testing.T) {
	for name, join := range map[string]func(*world, *node){
		"sleepers":       func(_ *world, n *node) { n.Visits = edge.EndedByDisconnect },
		"behind a hub":   func(w *world, n *node) { n.Hub = w.Devices[0] },
		"behind a proxy": func(w *world, n *node) { n.Behind = w.Boxes[1]; n.Connect() },
	} {
		for _, slower := range []time.Duration{2 * time.Minute, 25 * time.Minute} {
			w := newWorld(t, Config{})
			w.Add(sim.Proxy, "proxy", w.LAN)
			w.fleet("other", 1, time.Minute)
			for i := range 4 {
				join(w, w.Device(fmt.Sprint("d", i), 30*second))
			}
			w.Run(10 * time.Minute)
			for _, n := range w.Devices[1:] {
				n.Period = slower
			}
			w.Run(15 * slower)
			if n := w.Devices[1]; len(w.Incidents()) > 4 || w.alarms(n, 0) > 3 || present(n).PeriodMS != slower.Milliseconds() {
				t.Errorf("%s, every %v: %d incidents, a period of %d ms, and %q", name, slower, len(w.Incidents()), present(n).PeriodMS, w.Story(n.Name))
			}
		}
	}
}
