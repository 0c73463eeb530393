package liveness_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
)

// eachHub tries a hub with twenty devices behind it, beside three direct ones.
func eachHub(t *testing.T, try func(w *world, hub *node, children, direct []*node, bound time.Duration)) {
	for _, period := range []time.Duration{2 * second, 10 * second, 5 * time.Minute} {
		for _, own := range []time.Duration{0, period} {
			for _, spread := range []time.Duration{0, period / 20} {
				t.Run(fmt.Sprint(period, "/", own, "/", spread), func(t *testing.T) {
					w := newWorld(t, Config{})
					direct := w.fleet("direct", 3, period)
					hub := w.Device("hub", own)
					hub.Proven = false
					w.redial(hub.Connect())
					children := make([]*node, 20)
					for i := range children {
						children[i] = w.Device(fmt.Sprint("child", i), period)
						children[i].Hub = hub
						w.Run(spread)
					}
					w.Run(6*period + period/3)
					try(w, hub, children, direct, period*3/2+5*second)
				})
			}
		}
	}
}

func TestHubThatDiesIsTheOneFailure(t *testing.T) {
	for cause, strike := range map[string]func(*node){
		"crashed": (*node).Kill, "silent": func(n *node) { n.Unpowered = true }, "hung": func(n *node) { n.Frozen = true },
	} {
		t.Run(cause, func(t *testing.T) {
			eachHub(t, func(w *world, hub *node, children, direct []*node, bound time.Duration) {
				strike(hub)
				w.Run(2*bound + 100*second)
				w.want("online "+cause, hub)
				w.want("online hub_down", children...)
				w.wantIncidents("hub_down hub 20")
				if id := w.Events[0].Incident; last(hub).Incident != id || last(children[0]).Incident != id || last(children[0]).Via != "hub" {
					w.t.Fatalf("want the incident %s in %+v and %+v", id, last(hub), last(children[0]))
				}

				direct[0].Unpowered, children[0].Unpowered = true, true
				w.Run(2 * bound)
				w.want("online silent", direct[0])
				hub.Revive()
				w.Run(3*bound + 12*time.Minute)
				w.want("online "+cause+" online", hub)
				w.want("online hub_down online", children[1:]...)
				w.want("online hub_down silent", children[0])
				w.wantIncidents("hub_down hub 20 over")
			})
		})
	}
}

func TestOneDeviceBehindALivingHubIsFailed(t *testing.T) {
	eachHub(t, func(w *world, hub *node, children, _ []*node, bound time.Duration) {
		for _, n := range []*node{children[0], children[7], children[19]} {
			n.Unpowered = true
			w.Run(2 * bound)
			w.want("online silent", n)
			w.wantDecided(n, n.LastBeat, bound)
		}
		w.want("online", hub)
		w.wantIncidents()
	})
}

func TestHubWhoseRadioDies(t *testing.T) {
	eachHub(t, func(w *world, hub *node, children, _ []*node, bound time.Duration) {
		for _, dead := range []bool{true, false} {
			for _, n := range children {
				n.Unpowered = dead
			}
			w.Run(3 * bound)
		}
		w.want("online", hub)
		w.want("online hub_down online", children...)
		w.wantIncidents("hub_down hub 20 over")
	})
}

func TestDevicesBehindAHubShareItsIncident(t *testing.T) {
	eachHub(t, func(w *world, hub *node, children, _ []*node, bound time.Duration) {
		w.redial(w.Devices[:3]...)
		for _, dead := range []bool{true, false} {
			w.LAN.Dead = dead
			w.Run(3*bound + 3*time.Minute)
		}
		w.want("online segment_silent online", append(children, hub)...)
		w.wantIncidents("segment_silent lan0 24 over")
	})
}

func TestHubThatReconnectsOrSeesARestartIsNoNews(t *testing.T) {
	eachHub(t, func(w *world, hub *node, children, direct []*node, bound time.Duration) {
		hub.Close(edge.EndedByEOF)
		w.Run(3 * second)
		hub.Connect()
		w.Run(3 * bound)
		w.redial(direct...)
		w.Restart(5 * second)
		w.Run(3*bound + time.Minute)
		w.want("online", w.Devices...)
		children[0].Unpowered = true
		w.Run(3 * bound)
		w.want("online silent", children[0])
	})
}

func TestPollerThatConnectsForEachRound(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	poller := w.Device("poller", 0)
	poller.Proven, poller.Behind = false, w.Add(sim.Switch, "switch", w.LAN)
	for i := range 20 {
		poller.ClientID = fmt.Sprint("auto-", i)
		poller.Connect()
		for _, name := range []string{"a", "b", "c"} {
			poller.Publish("gate/"+name+"/heartbeat", "")
		}
		poller.Close(edge.EndedByDisconnect)
		w.Run(time.Minute)
	}
	if names := w.Judge.Names(); len(names) != 6 {
		t.Fatalf("the roster is %v", names)
	}
	w.wantOf("a", "online")
	w.Run(5 * time.Minute)
	w.wantOf("hub@"+poller.Address.String(), "online silent")
	w.wantOf("b", "online hub_down")
}

func TestMassVerdictIsSpreadOverSweeps(t *testing.T) {
	w := newWorld(t, Config{})
	hub := w.client("hub", "", "")
	for i := range 2500 {
		hub.Publish(fmt.Sprint("gate/x", i, "/heartbeat"), "")
	}
	w.Run(second)
	hub.Kill()
	w.Run(4 * second)
	if cutOff := w.Judge.Counts()[report.Unreachable]; cutOff > 500 {
		t.Fatalf("%d verdicts came at once", cutOff)
	}
	w.Run(second)
	w.wantOf("x2499", "online hub_down")
	w.Run(10 * second)
	w.wantIncidents("hub_down hub 2500")
}

// hubOf connects a hub that its client id names, with devices of some periods behind it.
func (w *world) hubOf(periods ...time.Duration) (hub *node, children []*node) {
	hub = w.client("hub", "", "")
	for i, period := range periods {
		children = append(children, w.Device(fmt.Sprint("child", i), period))
		children[i].Hub = hub
	}
	w.Run(time.Hour + 5*second)
	return hub, children
}

func TestSlowDeviceFollowsItsHubToANewClientID(t *testing.T) {
	w := newWorld(t, Config{})
	hub, children := w.hubOf(2*second, 2*second, 10*time.Minute)
	hub.Close(edge.EndedByEOF)
	hub.ClientID = "renamed"
	hub.Connect()
	w.Run(time.Hour)
	w.want("online", children...)
	w.wantRoster("renamed", "child0", "child1", "child2")
}

func TestDevicesBehindAHubThatIsRevokedOrKeepsDyingAreNotFailed(t *testing.T) {
	for story, strike := range map[string]func(*world, *node){
		"online revoked": func(w *world, hub *node) {
			hub.Close(edge.EndedByRevocation)
			w.Run(10 * time.Minute)
		},
		"online crash_loop": func(w *world, hub *node) {
			for range 200 {
				hub.Connect().Close(edge.EndedByEOF)
				w.Run(3 * second)
			}
		},
	} {
		w := newWorld(t, Config{})
		hub, children := w.hubOf(10*second, time.Minute)
		strike(w, hub)
		w.want(story, hub)
		w.want("online hub_down", children...)
		w.wantIncidents("hub_down hub 2")
	}
}

func TestHubSaysThatADeviceHasGoneToSleep(t *testing.T) {
	w := newWorld(t, Config{})
	hub := w.client("bridge", "homie/5/bridge/$state", "lost")
	for _, state := range []string{"ready", "sleeping"} {
		hub.Publish("homie/5/valve/$state", state)
		w.Run(time.Minute)
	}
	w.wantOf("valve", "online left")
	w.wantEvidence(w.Device("valve", 0), "Its hub bridge says that it has stopped")
}

func TestIncidentOfAFrozenHubKeepsItsIDWhenTheHubIsBlamedAfterARestart(t *testing.T) {
	w := newWorld(t, Config{})
	w.redial(w.fleet("other", 2, 10*second)...)
	hub, _ := w.hubOf(10*second, 10*second, 10*second)
	hub.Frozen = true
	w.Run(30 * second)
	w.wantIncidents("hub_down hub 3")
	w.Restart(second)
	w.Run(time.Hour)
	w.wantIncidents("hub_down hub 3")
}

func TestHubThatLosesPowerLongBeforeItsOwnHeartbeatIsDueIsNotCalledConnected(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, 10*second)
	hub := w.Device("hub", 2*time.Minute)
	hub.Keepalive = 2 * time.Minute
	hub.Connect()
	for i := range 4 {
		w.Device(fmt.Sprint("child", i), 20*second).Hub = hub
	}
	w.Run(10*time.Minute + second)
	hub.Unpowered = true
	w.Run(40 * second)
	w.want("online silent", hub)
	w.wantEvidence(w.Devices[3], "which has stopped: see its own verdict")
}

func TestHubThatHadOneShortConnectionIsNoSleeper(t *testing.T) {
	w := newWorld(t, Config{})
	hub := w.Device("hub", 0)
	hub.Keepalive = 15 * second
	hub.Connect()
	dies, slow := w.Device("dies", 30*second), w.Device("slow", 5*time.Minute)
	dies.Hub, slow.Hub = hub, hub
	w.Run(time.Hour)
	w.Restart(second)
	hub.Connect()
	w.Run(40 * second)
	hub.Close(edge.EndedByKeepalive)
	hub.Connect()
	w.Run(time.Minute)
	dies.Unpowered = true
	w.Run(30 * time.Minute)
	w.want("online", hub, slow)
	w.want("online silent", dies)
}
