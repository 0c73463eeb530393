package liveness_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
)

// eachPeriod tries a site of fifteen devices, five of them behind a box.
func eachPeriod(t *testing.T, kind sim.Kind, try func(w *world, box *sim.Box, behind, others []*node, bound time.Duration)) {
	for _, period := range []time.Duration{second, 2 * second, 10 * second, 5 * time.Minute} {
		for phase := range 4 {
			t.Run(fmt.Sprint(period, "/", phase), func(t *testing.T) {
				w := newWorld(t, Config{})
				box := w.Add(kind, "box", w.LAN)
				behind, others := w.fleetBehind(box, "behind", 5, period), w.fleet("other", 10, period)
				w.redial(w.Devices...)
				w.Run(6*period + period*time.Duration(phase)/4)
				try(w, box, behind, others, period*3/2+5*second)
			})
		}
	}
}

// wantCutOff has the box come back, and checks that all of it was one incident.
func (w *world) wantCutOff(cause, via string, mend func(), behind, others []*node) {
	w.t.Helper()
	w.want("online "+cause, behind...)
	for _, n := range behind {
		if v := last(n); v.Via != via || v.Incident != w.Events[0].Incident {
			w.t.Fatalf("%s is cut off by %q in %q, want %q in %q", n.Name, v.Via, v.Incident, via, w.Events[0].Incident)
		}
	}
	w.wantIncidents(fmt.Sprint(cause, " ", via, " ", len(behind)))

	others[0].Unpowered = true
	w.Run(3*others[0].Period + time.Minute)
	w.want("online silent", others[0])
	mend()
	w.Run(3*others[0].Period + 3*time.Minute)
	w.want("online "+cause+" online", behind...)
	w.want("online", others[1:]...)
	w.wantIncidents(fmt.Sprint(cause, " ", via, " ", len(behind), " over"))
}

func TestBoxThatDiesIsBlamedOnce(t *testing.T) {
	for kind, cause := range map[sim.Kind]string{
		sim.Switch: "group_silent", sim.Port: "segment_silent", sim.Router: "router_down", sim.NAT: "router_down", sim.Proxy: "host_down",
	} {
		t.Run(string(kind), func(t *testing.T) {
			eachPeriod(t, kind, func(w *world, box *sim.Box, behind, others []*node, bound time.Duration) {
				via := map[sim.Kind]string{sim.Switch: "lan0", sim.Port: "box"}[kind]
				if via == "" {
					via = box.Address.String()
				}
				box.Dead = true
				w.Run(2 * bound)
				for _, n := range behind {
					w.wantDecided(n, n.LastBeat, bound)
				}
				w.wantCutOff(cause, via, func() { box.Dead = false }, behind, others)
			})
		})
	}
}

func TestBridgePortWithoutCarrier(t *testing.T) {
	eachPeriod(t, sim.Port, func(w *world, port *sim.Box, behind, others []*node, _ time.Duration) {
		w.Carrier(port, false)
		w.Run(400 * time.Millisecond)
		w.wantCutOff("lan_down", "box", func() { w.Carrier(port, true) }, behind, others)
	})
}

func TestDeviceThatRoamedIsNotOnItsOldPort(t *testing.T) {
	w := newWorld(t, Config{})
	old, current := w.Add(sim.Port, "wlan0", w.LAN), w.Add(sim.Port, "wlan1", w.LAN)
	fleet := w.fleetBehind(old, "d", 2, 10*second)
	w.Run(time.Minute)
	fleet[0].Behind = current
	w.Carrier(old, false)
	w.Run(time.Minute)
	w.want("online", fleet[0])
	w.want("online lan_down", fleet[1])
}

func TestProxyWhoseProgramStops(t *testing.T) {
	eachPeriod(t, sim.Proxy, func(w *world, proxy *sim.Box, behind, others []*node, _ time.Duration) {
		w.KillProxy(proxy)
		w.Run(5 * second)
		w.wantCutOff("host_down", proxy.Address.String(), func() { proxy.Killed = false }, behind, others)
	})
	eachPeriod(t, sim.Proxy, func(w *world, proxy *sim.Box, behind, others []*node, bound time.Duration) {
		proxy.Frozen = true
		w.Run(2 * bound)
		w.wantCutOff("host_down", proxy.Address.String(), func() { proxy.Frozen = false }, behind, others)
	})
}

func TestProxyThatRestartsAtOnceFailsNobody(t *testing.T) {
	eachPeriod(t, sim.Proxy, func(w *world, proxy *sim.Box, behind, _ []*node, _ time.Duration) {
		w.KillProxy(proxy)
		proxy.Killed = false
		w.Run(2 * second)
		behind[0].Connect()
		w.Run(time.Minute)
		w.want("online", behind...)
	})
}

func TestOneDeviceBehindALivingBoxIsFailed(t *testing.T) {
	for _, kind := range []sim.Kind{sim.Switch, sim.Port, sim.Router, sim.NAT, sim.Proxy} {
		t.Run(string(kind), func(t *testing.T) {
			eachPeriod(t, kind, func(w *world, _ *sim.Box, behind, _ []*node, bound time.Duration) {
				behind[0].Unpowered = true
				w.Run(2 * bound)
				behind[1].Frozen = true
				w.Run(2 * bound)
				behind[2].Kill()
				w.Run(5 * second)
				w.want("online silent", behind[0])
				w.wantDecided(behind[0], behind[0].LastBeat, bound)
				if kind == sim.Proxy {
					w.want("online silent", behind[1])
					w.wantEvidence(behind[1], "probes reach only the proxy")
				} else {
					w.want("online hung", behind[1])
				}
				w.want("online crashed", behind[2])
				w.wantIncidents()
			})
		})
	}
}

func TestPingTellsABoxFromItsOnlyDevice(t *testing.T) {
	for kind, cause := range map[sim.Kind]string{sim.Router: "router_down", sim.NAT: "router_down", sim.Switch: "equipment_down"} {
		for _, boxDies := range []bool{true, false} {
			w := newWorld(t, Config{})
			box := w.Add(kind, "box", w.LAN)
			if kind == sim.Switch {
				w.Config.Equipment = []liveness.Equipment{{Name: "hall", Address: box.Address, Devices: []string{"only*"}}}
				w.Reconfigure()
			}
			n := w.fleetBehind(box, "only", 1, 10*second)[0]
			w.fleet("other", 2, 10*second)
			w.Run(time.Hour)
			if w.Pings != 1 {
				t.Fatalf("%s: %d pings while all was well", kind, w.Pings)
			}
			box.Dead, n.Unpowered = boxDies, !boxDies
			w.Run(time.Minute)
			w.wantDecided(n, n.LastBeat, 20*second)
			if boxDies {
				w.want("online "+cause, n)
			} else {
				w.want("online silent", n)
				w.wantEvidence(n, box.Address.String()+" answers")
			}
		}
	}
}

func TestRouterThatNeverAnswersIsNotBlamedForThat(t *testing.T) {
	w := newWorld(t, Config{})
	router := w.Add(sim.Router, "router", w.LAN)
	router.Deaf = true
	n := w.fleetBehind(router, "only", 1, 10*second)[0]
	w.fleet("other", 2, 10*second)
	w.Run(time.Minute)
	n.Unpowered = true
	w.Run(time.Minute)
	w.want("online silent", n)
	w.wantEvidence(n, "unverified")
}

func TestHighestDeadElementIsBlamed(t *testing.T) {
	for dies, want := range map[string]string{"core": "equipment_down core 4", "ap": "equipment_down ap 2", "router": "router_down 10.0.1.1 6"} {
		w := newWorld(t, Config{})
		router := w.Add(sim.Router, "router", w.LAN)
		core := w.Add(sim.Switch, "core", router)
		ap := w.Add(sim.Switch, "ap", core)
		w.Config.Equipment = []liveness.Equipment{
			{Name: "core", Address: core.Address, Devices: []string{"wired*", "radio*"}},
			{Name: "ap", Address: ap.Address, Devices: []string{"radio*"}},
		}
		w.Reconfigure()
		w.fleetBehind(ap, "radio", 2, 2*second)
		w.fleetBehind(core, "wired", 2, time.Minute)
		w.fleetBehind(router, "routed", 2, time.Minute)
		w.fleet("near", 2, time.Minute)
		w.Run(10 * time.Minute)
		w.Boxes[slices.IndexFunc(w.Boxes, func(b *sim.Box) bool { return b.Name == dies })].Dead = true
		w.Run(10 * time.Minute)
		w.wantIncidents(want)
	}
}

func TestTwoAccessPointsAreTwoIncidents(t *testing.T) {
	t.Run("in one run", func(t *testing.T) { twoAccessPoints(t, false) })
	t.Run("across a restart", func(t *testing.T) { twoAccessPoints(t, true) })
}

func twoAccessPoints(t *testing.T, restart bool) {
	w := newWorld(t, Config{})
	first, second := w.Add(sim.Switch, "a", w.LAN), w.Add(sim.Switch, "b", w.LAN)
	a, b := w.fleetBehind(first, "a", 4, 10*time.Second), w.fleetBehind(second, "b", 5, time.Minute)
	w.fleet("other", 6, 10*time.Second)
	w.redial(w.Devices...)
	w.Run(5 * time.Minute)
	first.Dead = true
	w.Run(40 * time.Second)
	second.Dead = true
	w.Run(5 * time.Minute)
	a[0].Behind = w.LAN // it finds another access point
	if restart {
		w.Restart(time.Second)
	}
	w.Run(time.Hour)
	w.wantIncidents("group_silent lan0 4", "group_silent lan0 5")
	first.Dead, a[1].Unpowered = false, true
	w.Run(time.Hour)
	w.wantIncidents("group_silent lan0 4 over", "group_silent lan0 5")
	w.want("online group_silent silent", a[1])
	w.want("online group_silent", b...)
}

func TestDeathsOneAfterAnotherAreNoGroup(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 8, 10*second)
	w.Run(time.Minute)
	for _, n := range fleet[:7] {
		n.Unpowered = true
		w.Run(21 * second)
	}
	w.want("online silent", fleet[:7]...)

	w = newWorld(t, Config{})
	fleet = w.fleet("d", 15, 2*second)
	w.Run(time.Minute)
	for _, n := range fleet[:12] {
		n.Unpowered = true
		w.Run(2500 * time.Millisecond)
	}
	w.Run(time.Minute)
	w.want("online silent", fleet[:12]...)
}

func TestIncidentKeepsItsIDAcrossARestart(t *testing.T) {
	for _, kind := range []sim.Kind{sim.Port, sim.Router, sim.Proxy} {
		w := newWorld(t, Config{})
		box := w.Add(kind, "box", w.LAN)
		behind := w.fleetBehind(box, "behind", 3, 10*second)
		w.fleet("other", 3, 10*second)
		w.redial(w.Devices...)
		w.Run(time.Minute)
		box.Dead, box.NoCarrier = true, kind == sim.Port
		w.Sweep()
		w.Run(time.Minute)
		before := w.Judge.Incidents()
		w.Restart(second)
		w.Run(time.Hour)
		after := w.Judge.Incidents()
		if len(after) != 1 || len(w.Incidents()) != 1 || after[0].Incident != before[0].Incident || after[0].From != before[0].From {
			t.Fatalf("%s: before the restart %+v, and after %+v", kind, before, w.Events)
		}
		w.want("online "+before[0].Cause, behind...)
		for _, n := range behind {
			w.Judge.Forget(n.Name, w.Now)
		}
		w.Run(second)
		w.wantIncidents(fmt.Sprint(before[0].Cause, " ", before[0].Via, " 3 over"))
	}
}

func TestProgramsOnTheGatewayShareACauseOnlyIfAllEndAtOnce(t *testing.T) {
	w := newWorld(t, Config{})
	w.Local = netip.MustParseAddr("127.0.0.1")
	for i := range 6 {
		n := w.Device(fmt.Sprint("d", i), second)
		n.Address = w.Local
		n.Connect()
	}
	w.Run(time.Minute)
	for _, some := range [][]*node{w.Devices[:3], w.Devices[3:]} {
		for _, n := range some {
			n.Close(edge.EndedByEOF)
		}
		w.Run(10 * second)
	}
	w.want("online crashed", w.Devices[:3]...)
	w.want("online host_down", w.Devices[3:]...)
}

func TestRouterThatAnswersButForwardsNothing(t *testing.T) {
	w := newWorld(t, Config{})
	router := w.Add(sim.Router, "router", w.LAN)
	farSide := w.Add(sim.Switch, "far side", router)
	w.fleetBehind(farSide, "far", 2, 10*second)
	w.fleet("near", 2, 10*second)
	w.Run(time.Minute)
	farSide.Dead = true
	w.Run(time.Minute)
	w.wantIncidents("segment_silent " + router.Address.String() + " 2")
	w.wantEvidence(w.Devices[0], "itself answers")
}

// BenchmarkLongestSweep gives the longest that the broker can be held up, when
// a third of 10,000 devices or more go at once.
func BenchmarkLongestSweep(b *testing.B) {
	for _, c := range []struct {
		name   string
		visits edge.Ending
		dies   int
	}{{"interface", 0, 0}, {"access point", 0, 1}, {"access point of sleepers", edge.EndedByDisconnect, 1}} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				w := newWorld(b, Config{})
				w.Add(sim.Switch, "ap", w.LAN)
				for i := range 10_000 {
					n := w.Device(fmt.Sprint("d", i), 10*second)
					n.Behind, n.Visits = w.Boxes[i%3/2], c.visits
					n.Connect()
					if i%500 == 0 {
						w.Run(second / 2)
					}
				}
				w.Run(time.Minute)
				var longest time.Duration
				w.OnSweep = func(took time.Duration) { longest = max(longest, took) }
				for _, dead := range []bool{true, false} {
					w.Boxes[c.dies].Dead = dead
					w.Run(40 * second)
				}
				if incidents := w.Incidents(); len(incidents) != 1 {
					b.Fatalf("%d incidents", len(incidents))
				}
				b.ReportMetric(longest.Seconds()*1000, "ms/sweep")
			}
		})
	}
}

func TestTwoFailuresDoNotStayAGroupWithOneThatReturned(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 6, 10*second)
	w.Run(time.Minute)
	for _, n := range fleet[:3] {
		n.Unpowered = true
	}
	w.Run(30 * second)
	fleet[0].Unpowered = false
	w.Run(2 * time.Minute)
	w.want("online group_silent silent", fleet[1:3]...)
	w.wantIncidents("group_silent lan0 3 over")
}

func TestSwitchAboveRoutersIsOneIncident(t *testing.T) {
	for _, routed := range []time.Duration{2 * second, 10 * second, time.Minute} {
		w := newWorld(t, Config{})
		unnamed := w.Add(sim.Switch, "switch", w.LAN)
		w.fleetBehind(w.Add(sim.Router, "a", unnamed), "a", 3, routed)
		w.fleetBehind(w.Add(sim.Router, "b", unnamed), "b", 2, routed)
		w.fleetBehind(unnamed, "direct", 3, 10*second)
		w.fleet("other", 3, 10*second)
		w.redial(w.Devices...)
		w.Run(5 * time.Minute)
		for _, dead := range []bool{true, false} {
			unnamed.Dead = dead
			w.Run(5 * time.Minute)
		}
		w.wantIncidents("group_silent lan0 8 over")
	}
}

func TestElementThatFailsAboveAnOpenIncidentTakesItOver(t *testing.T) {
	w := newWorld(t, Config{})
	port := w.Add(sim.Port, "lan1", w.LAN)
	quick := w.fleetBehind(w.Add(sim.Router, "router", port), "routed", 2, 2*second)
	w.sleeperBehind(port, time.Hour)
	w.fleet("other", 2, 10*second)
	port.Dead = true
	w.Run(3 * time.Hour)
	w.want("online router_down segment_silent", quick...)
	w.wantIncidents("segment_silent lan1 3")
}

func TestRouterThatAnswersAgainAndStillForwardsNothingIsOneIncident(t *testing.T) {
	w := newWorld(t, Config{})
	router := w.Add(sim.Router, "router", w.LAN)
	farSide := w.Add(sim.Switch, "far side", router)
	w.fleetBehind(farSide, "far", 2, 10*second)
	w.fleet("near", 2, 10*second)
	w.Run(time.Minute)
	router.Dead, farSide.Dead = true, true // or it has only used up its allowance of ICMP errors
	w.Run(30 * second)
	router.Dead = false
	w.Run(5 * time.Minute)
	w.wantIncidents("segment_silent " + router.Address.String() + " 2")
}

func TestFirstHostBackIsNotFailedIfTheOthersMayBeCutOffAgain(t *testing.T) {
	w := newWorld(t, Config{})
	ap := w.Add(sim.Switch, "ap", w.LAN)
	behind := w.fleetBehind(ap, "behind", 4, 10*second)
	w.redial(w.fleet("other", 2, 10*second)...)
	w.Run(time.Minute)
	w.Carrier(w.LAN, false)
	w.Run(3 * time.Minute)
	w.Carrier(w.LAN, true)
	w.Run(second)
	behind[0].Connect()
	ap.Dead = true
	w.Run(time.Hour)
	w.want("online lan_down online group_silent", behind[0])
	w.want("online lan_down group_silent", behind[1:]...)
}

// After an outage, TCP's timer is long. If the next packet is lost too, as while ARP recovers, all waits that long again.
func TestHeartbeatsThatStickAgainJustAfterAnOutageAreNotHung(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 3, 8*second)
	w.redial(fleet...)
	w.Run(time.Minute)
	w.LAN.Dead = true
	w.Run(time.Minute)
	w.LAN.Dead, fleet[0].Frozen = false, true
	fleet[0].Beat()
	w.Run(53 * second)
	fleet[0].Frozen = false
	w.Run(time.Minute)
	w.want("online segment_silent online", fleet...)
}

func TestBoxThatIsMendedSoonAfterARestartLeavesItsDevicesTimeToReturn(t *testing.T) {
	for kind, cause := range map[sim.Kind]string{sim.Port: "segment_silent", sim.Router: "router_down", sim.Proxy: "host_down"} {
		for _, after := range []time.Duration{0, 20 * second, 9 * time.Minute} {
			w := newWorld(t, Config{})
			box := w.Add(kind, "box", w.LAN)
			behind := w.fleetBehind(box, "behind", 3, 10*second)
			w.redial(w.fleet("other", 2, 10*second)...)
			w.Run(time.Minute)
			box.Dead = true
			w.Run(time.Hour)
			w.Restart(second)
			w.Run(after)
			box.Dead = false
			w.Run(2 * time.Minute) // they have backed off that far
			behind[0].Connect()
			w.Run(time.Minute)
			behind[1].Connect()
			w.Run(time.Hour)
			w.want("online "+cause+" online", behind[:2]...)
			w.want("online "+cause+" silent", behind[2])
			if incidents := w.Incidents(); len(incidents) != 1 || incidents[0].To.IsZero() {
				t.Fatalf("%s, after %v: %+v", kind, after, incidents)
			}
		}
	}
}

func TestRouterThatNeverAnswersIsBlamedOnceARPFails(t *testing.T) {
	w := newWorld(t, Config{})
	router := w.Add(sim.Router, "router", w.LAN)
	router.Deaf = true
	n := w.fleetBehind(router, "only", 1, 10*second)[0]
	w.fleet("other", 2, 10*second)
	w.Run(time.Minute)
	router.Dead = true
	for range 30 {
		w.Run(second)
		w.Judge.Pinged(router.Address, false, w.Now)
	}
	w.want("online router_down", n)
}

func TestProxyThatFreezesBetweenTwoHeartbeatsFailsNobody(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	proxy := w.Add(sim.Proxy, "proxy", w.LAN)
	quick, slow := w.Device("quick", 10*second), w.Device("slow", time.Minute)
	quick.Behind, slow.Behind = proxy, proxy
	quick.Connect()
	w.Run(second / 2)
	slow.Connect()
	w.Run(5*time.Minute - second/4)
	proxy.Frozen = true
	w.Run(10 * time.Minute)
	w.want("online host_down", quick, slow)
}

func TestHostsThatAnswerAfterAnOutageAndAreCutOffBeforeTheyConnectAreAGroup(t *testing.T) {
	w := newWorld(t, Config{})
	ap := w.Add(sim.Switch, "ap", w.LAN)
	behind := w.fleetBehind(ap, "behind", 4, 10*second)
	w.redial(w.fleet("other", 2, 10*second)...)
	w.Run(time.Minute)
	w.LAN.Dead = true
	w.Run(3 * time.Minute)
	w.LAN.Dead = false
	w.Run(35 * second)
	for _, n := range behind {
		w.Judge.Pinged(n.Address, true, w.Now)
	}
	ap.Dead = true
	w.Run(time.Hour)
	w.want("online segment_silent group_silent", behind...)
}

func TestProgramThatFreezesInAShortOutageIsNotGivenTwoMinutes(t *testing.T) {
	w := newWorld(t, Config{})
	fleet := w.fleet("d", 3, 8*second)
	w.redial(fleet...)
	w.Run(time.Minute)
	w.LAN.Dead = true
	w.Run(30 * second)
	w.LAN.Dead, fleet[0].Frozen = false, true
	fleet[0].Beat()
	w.Run(110 * second) // its last heartbeat takes a part of that to come
	w.want("online segment_silent online hung", fleet[0])
}

// On a lossy link, a connection can come back long after the outage, and only to deliver what is old.
func TestConnectionThatComesBackLateGetsTimeOfItsOwn(t *testing.T) {
	for name, then := range map[string]func(*world, *node){
		"it had given up": func(w *world, n *node) {
			n.Close(edge.EndedByEOF)
			w.Run(22 * second)
			n.Unpowered = false
			n.Connect()
		},
		"it gives up later": func(w *world, n *node) {
			w.Run(8 * second)
			n.Close(edge.EndedByReset)
			w.Run(35 * second)
			n.Unpowered = false
			n.Connect()
		},
		"it sticks again": func(w *world, n *node) {
			w.Run(50 * second)
			n.Unpowered = false
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, Config{})
			n := w.fleet("d", 4, 10*second)[0]
			w.Run(time.Minute)
			w.LAN.Dead, n.Unpowered = true, true
			w.Run(30 * second)
			w.LAN.Dead = false
			w.Run(30 * second)
			n.Beat()
			then(w, n)
			w.Run(time.Minute)
			w.want("online segment_silent online", n)
		})
	}
}
