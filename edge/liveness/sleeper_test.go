package liveness_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
)

// apWithSleeper returns an access point with four connected hosts and a sleeper, which has just woken.
func (w *world) apWithSleeper(period time.Duration) (ap *sim.Box, sleeper *node) {
	ap = w.Add(sim.Switch, "ap", w.LAN)
	w.fleetBehind(ap, "behind", 4, 10*second)
	w.fleet("other", 4, 10*second)
	w.redial(w.Devices...)
	return ap, w.sleeperBehind(ap, period)
}

// sleeperBehind returns a sleeper that has shown its habit, and has just woken.
func (w *world) sleeperBehind(box *sim.Box, period time.Duration) *node {
	w.Config.Periods = []Period{{Devices: []string{"sleeper"}, Every: period}}
	w.Reconfigure()
	sleeper := w.Device("sleeper", period)
	sleeper.Behind, sleeper.Visits = box, edge.EndedByDisconnect
	sleeper.Connect()
	w.Run(12*period + 5*second)
	return sleeper
}

func TestGroupStillTakesInSleepersAfterARestart(t *testing.T) {
	w := newWorld(t, Config{})
	ap, sleeper := w.apWithSleeper(10 * time.Minute)
	ap.Dead = true
	w.Run(time.Minute)
	w.Restart(second)
	w.Run(time.Minute)
	other := w.Devices[4]
	other.Unpowered = true
	w.Run(time.Hour)
	w.want("online group_silent", sleeper)
	w.want("online silent", other)
	w.wantIncidents("group_silent lan0 5")

	ap.Dead, sleeper.Unpowered = false, true
	w.Run(time.Hour)
	w.want("online group_silent silent", sleeper)
}

func TestSleeperThatWakesInAShortOutageIsNotFailed(t *testing.T) {
	for _, outage := range []time.Duration{20 * second, time.Minute, 3 * time.Minute} {
		w := newWorld(t, Config{})
		ap, sleeper := w.apWithSleeper(10 * time.Minute)
		w.Run(sleeper.NextBeat.Sub(w.Now) - outage + 5*second)
		ap.Dead = true
		w.Run(outage)
		ap.Dead = false
		w.Run(time.Hour)
		if w.alarms(sleeper, 0) > 0 {
			t.Fatalf("an outage of %v:\n%s", outage, w.details("sleeper"))
		}
	}
}

func TestOutageBetweenTwoWakeUpsDoesNotDelayASleepersVerdict(t *testing.T) {
	w := newWorld(t, Config{})
	ap, sleeper := w.apWithSleeper(10 * time.Minute)
	w.Run(2 * time.Minute)
	ap.Dead = true
	w.Run(time.Minute)
	ap.Dead = false
	w.Run(5 * time.Minute)
	sleeper.Unpowered = true
	w.Run(time.Hour)
	w.want("online silent", sleeper)
	w.wantDecided(sleeper, sleeper.LastBeat, 15*time.Minute+5*second)
}

func TestVerdictWaitsForASleeperThatIsTheOnlyWitness(t *testing.T) {
	for _, c := range []struct {
		kind        sim.Kind
		strike      func(*world, *sim.Box)
		own         func(*node)
		shared, its string
	}{
		{sim.Switch, func(_ *world, b *sim.Box) { b.Dead = true }, func(n *node) { n.Unpowered = true }, "segment_silent", "silent"},
		{sim.Proxy, (*world).KillProxy, (*node).Kill, "host_down", "crashed"},
		{sim.Proxy, func(_ *world, b *sim.Box) { b.Frozen = true }, func(n *node) { n.Frozen = true }, "host_down", "silent"},
	} {
		for _, boxFails := range []bool{true, false} {
			w := newWorld(t, Config{})
			box := w.Add(c.kind, "box", w.LAN)
			n := w.fleetBehind(box, "d", 1, 10*second)[0]
			sleeper := w.sleeperBehind(box, 10*time.Minute)
			want := c.its
			if boxFails {
				want = c.shared
				c.strike(w, box)
			} else {
				c.own(n)
			}
			struck := w.Now
			w.Run(time.Hour)
			w.want("online "+want, n)
			w.wantDecided(n, struck, 11*time.Minute)
			if w.alarms(sleeper, 0) > 0 {
				t.Fatal(w.details("sleeper"))
			}
		}
	}
}

func TestToolThatRanOnceDoesNotDelayAVerdict(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second)
	n.Address = toolAddress
	n.Connect()
	w.Run(time.Minute)
	w.publishAs("once")
	w.Run(2 * second)
	n.Kill()
	w.Run(5 * second)
	w.want("online crashed", n)
}

func TestSleeperOnAnotherPortIsNotTakenIntoAGroup(t *testing.T) {
	w := newWorld(t, Config{})
	first, other := w.Add(sim.Port, "lan1", w.LAN), w.Add(sim.Port, "lan2", w.LAN)
	ap := w.Add(sim.Switch, "ap", first)
	w.fleetBehind(ap, "radio", 4, 10*second)
	w.fleetBehind(first, "wired", 1, 10*second)
	w.fleetBehind(other, "other", 1, 10*second)
	sleeper := w.sleeperBehind(other, 10*time.Minute)
	ap.Dead, sleeper.Unpowered = true, true
	w.Run(time.Hour)
	w.want("online silent", sleeper)
	w.wantIncidents("group_silent lan1 4")
}

func TestRestartDoesNotEndAnIncidentThatHasASleeper(t *testing.T) {
	w := newWorld(t, Config{})
	proxy := w.Add(sim.Proxy, "proxy", w.LAN)
	w.fleetBehind(proxy, "behind", 3, 10*second)
	w.redial(w.fleet("other", 2, 10*second)...)
	sleeper := w.sleeperBehind(proxy, 10*time.Minute)
	w.KillProxy(proxy)
	w.Run(time.Minute)
	w.Restart(second)
	w.Run(time.Hour)
	w.want("online host_down", sleeper)
	w.wantIncidents("host_down " + proxy.Address.String() + " 4")
}

func TestSleepersWhoseHeartbeatsWanderJoinTheirGroup(t *testing.T) {
	w := newWorld(t, Config{})
	ap, _ := w.apWithSleeper(time.Minute)
	for i := range 30 {
		n := w.Device(fmt.Sprint("wanders", i), 5*time.Minute)
		n.Behind, n.Visits, n.Gap = ap, edge.EndedByDisconnect, func() time.Duration { return 210*second + w.UpTo(180*second) }
	}
	w.Run(5 * time.Hour)
	ap.Dead = true
	w.Run(time.Hour)
	w.wantIncidents("group_silent lan0 35")
	for _, n := range w.Devices {
		if w.alarms(n, w.Now.Add(-time.Hour)) > 0 {
			t.Fatal(w.details(n.Name))
		}
	}
}

func TestSleeperThatLosesAHeartbeatJustBeforeAnOutageIsNotFailed(t *testing.T) {
	w := newWorld(t, Config{})
	box, n := w.apWithSleeper(time.Minute)
	lose := func() { n.NextBeat = n.NextBeat.Add(n.Period) }
	for range 3 {
		lose()
		w.Run(10 * time.Minute)
	}
	learned := w.Now
	lose()
	w.Run(90 * second)
	box.Dead = true
	w.Run(time.Hour)
	if w.alarms(n, learned) > 0 || present(n).State != report.Unreachable {
		t.Error(w.details(n.Name))
	}
}

func TestSleeperThatWakesWhileItsProxyIsBrieflyAwayIsNotFailed(t *testing.T) {
	for name, strike := range map[string]func(*world, *sim.Box){
		"killed": (*world).KillProxy, "frozen": func(_ *world, b *sim.Box) { b.Frozen = true },
	} {
		w := newWorld(t, Config{})
		proxy := w.Add(sim.Proxy, "proxy", w.LAN)
		awake := w.fleetBehind(proxy, "awake", 1, 10*second)[0]
		awake.Redial = func() time.Duration { return second }
		sleeper := w.sleeperBehind(proxy, 10*time.Minute)
		w.Run(sleeper.NextBeat.Sub(w.Now) - 40*second)
		strike(w, proxy)
		w.Run(45 * second)
		proxy.Killed, proxy.Frozen = false, false
		w.Run(time.Hour)
		if w.alarms(sleeper, 0) > 0 {
			t.Errorf("%s:\n%s", name, w.details("sleeper"))
		}
	}
}

func TestNewSleepersThatSeemToFallSilentTogetherStillLearnTheirPeriod(t *testing.T) {
	for _, apart := range []time.Duration{0, 10 * second, 70 * second} {
		w := newWorld(t, Config{})
		w.fleet("other", 2, 10*second)
		for i := range 4 {
			w.visitor(fmt.Sprint("sleeper", i), 5*time.Minute, sim.Vanishes)
			w.Run(apart)
		}
		w.Run(30 * time.Minute)
		events := len(w.Events)
		w.Run(time.Hour)
		if n := w.Devices[2]; len(w.Events) > events || present(n).PeriodMS != 300_000 {
			t.Errorf("%v apart: %d events\n%s", apart, len(w.Events), w.details(n.Name))
		}
	}
}
