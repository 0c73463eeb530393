package liveness_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

var toolAddress = netip.MustParseAddr("10.0.0.9")

// publishAs is one run of a tool that makes up its client id.
func (w *world) publishAs(device string) {
	tool := w.Device(fmt.Sprint("auto-", len(w.Devices)), 0)
	tool.Proven, tool.Address = false, toolAddress
	tool.Connect()
	tool.Publish("gate/"+device+"/heartbeat", "")
	tool.Close(edge.EndedByDisconnect)
}

func TestOneOffToolsRaiseNoAlarm(t *testing.T) {
	w := newWorld(t, Config{})
	pub := w.visitor("pub", second, edge.EndedByDisconnect)
	pub.Frozen = true
	loop := w.visitor("loop", 20*time.Millisecond, edge.EndedByDisconnect)
	w.Run(second)
	loop.Frozen = true
	brief, sub := w.Device("brief", 0).Connect(), w.Device("mosq-Ab12", 0).Connect()
	w.Run(2 * second)
	brief.Close(edge.EndedByEOF)
	w.Run(time.Hour)
	sub.Close(edge.EndedByEOF)
	w.Run(time.Hour)
	w.want("online left", pub, loop)
	w.want("", brief, sub)
	w.Run(3 * 24 * time.Hour)
	if len(w.Judge.Names()) != 0 || len(w.Stored) != 0 {
		t.Fatalf("%d devices and %d records remain", len(w.Judge.Names()), len(w.Stored))
	}
}

func TestOneOffPublishIsNoSuspectAfterARestart(t *testing.T) {
	w := newWorld(t, Config{})
	pub := w.visitor("pub", second, edge.EndedByDisconnect)
	pub.Frozen = true
	w.publishAs("relayed")
	w.Run(second)
	w.Start(0, clock.Stamp{Boot: 1, At: w.Now}) // as after a crash
	w.Run(time.Hour)
	if counts := w.Judge.Counts(); counts[report.Left] != 2 {
		t.Fatalf("%v: %q and %q", counts, w.Story("pub"), w.Story("relayed"))
	}
}

func TestDeviceThatConnectsForEachHeartbeatIsJudgedByItsPeriod(t *testing.T) {
	for _, ending := range []edge.Ending{edge.EndedByDisconnect, edge.EndedByEOF} {
		for _, period := range []time.Duration{second, time.Minute, time.Hour} {
			if ending == edge.EndedByEOF {
				period = max(period, 13*second) // any quicker is a crash loop
			}
			w := newWorld(t, Config{})
			var fleet []*node
			for i := range 4 {
				fleet = append(fleet, w.visitor(fmt.Sprint("d", i), period, ending))
				w.Run(period / 4)
			}
			w.Run(2 * period)
			reports, writes := len(w.Told["d0"]), w.Writes
			w.Run(50 * period)
			if len(w.Told["d0"]) != reports || w.Writes != writes || reports > 3 {
				t.Fatalf("ending %d, period %v: %d writes, and %q", ending, period, w.Writes-writes, w.Story("d0"))
			}
			fleet[0].Unpowered = true
			w.Run(3*period + 10*second)
			if word(last(fleet[0])) != "silent" {
				t.Fatalf("ending %d, period %v: %q", ending, period, w.Story("d0"))
			}
			w.wantDecided(fleet[0], fleet[0].LastBeat, period*3/2+4500*time.Millisecond)

			w.LAN.Dead = true
			w.Run(3*period + 10*second)
			if counts := w.Judge.Counts(); counts[report.Unreachable] != 3 {
				t.Fatalf("ending %d, period %v: behind a dead switch, %v", ending, period, counts)
			}
		}
	}
}

func TestHeartbeatPublishedForAnotherDeviceIsASighting(t *testing.T) {
	w := newWorld(t, Config{})
	w.fleet("other", 2, second)
	for range 100 {
		w.publishAs("plc")
		w.Run(5 * second)
	}
	if len(w.Judge.Names()) != 3 || len(w.Told) != 3 || w.Story("plc") != "online" {
		t.Fatalf("%d devices, %d reported, and plc is %q", len(w.Judge.Names()), len(w.Told), w.Story("plc"))
	}
	w.Run(8 * second)
	if w.Story("plc") != "online silent" {
		t.Fatalf("plc is %q", w.Story("plc"))
	}
}

func TestThrottledPollerFailsNoneOfItsDevices(t *testing.T) {
	w := newWorld(t, Config{})
	poller := w.Device("poller", 0).Connect()
	poll := func() {
		for range 10 {
			poller.Publish("gate/"+"plc"+"/heartbeat", "")
			w.Run(2 * second)
		}
	}
	poll()
	poller.Hold(true)
	w.Run(time.Minute)
	poller.Hear()
	poller.Hold(false)
	w.Run(10 * second)
	poll()
	if w.Story("plc") != "online throttled online" {
		t.Fatalf("plc is %q", w.Story("plc"))
	}
	w.Run(time.Minute)
	w.wantEvidence(w.Device("plc", 0), "hub poller")
}

func TestSecondClientUnderOneNameDoesNotSpeakForTheDevice(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.Device("d", 10*second).Connect()
	w.Run(time.Minute)
	w.Device("d", 0).Connect().Close(edge.EndedByEOF)
	w.visitor("d", second, edge.EndedByDisconnect).Frozen = true
	w.Run(10 * time.Minute)
	w.want("online", n)
	n.Close(edge.EndedByEOF)
	w.Run(5 * second)
	w.want("online crashed", n)
}

func TestConnectionThatOutlastsManyOthersOfItsNameIsJudged(t *testing.T) {
	w := newWorld(t, Config{})
	var programs []*node
	for i := range 8 {
		n := w.Device("plc", 0)
		n.ClientID = fmt.Sprint("program-", i)
		programs = append(programs, n.Connect())
	}
	n := programs[1]
	for _, other := range slices.Backward(programs) {
		if other != n {
			other.Close(edge.EndedByDisconnect)
		}
	}
	w.Run(second)
	n.Period = 10 * second
	n.Beat()
	w.Run(time.Minute)
	n.Close(edge.EndedByEOF)
	w.Run(time.Minute)
	w.want("online crashed", n)
}

func TestNameMustBeFitToPublish(t *testing.T) {
	w := newWorld(t, Config{})
	w.publishAs("bell\a")
	w.publishAs(strings.Repeat("x", 1025))
	w.Device("a/#", second).Connect()
	w.Run(time.Minute)
	if len(w.Told) != 0 {
		t.Fatalf("reported: %v", w.Told)
	}
}

func TestStrangerThatOnlyListensIsNotWatchedAtOnce(t *testing.T) {
	w := newWorld(t, Config{Expected: []string{"expected"}})
	listen := func(name string, durable bool) *node {
		n := w.Device(name, 0).Connect()
		n.Conn.Subscribed(durable)
		return n
	}
	person, stays, speaks := listen("person", false), listen("stays", false), listen("speaks", false)
	devices := []*node{speaks, listen("with a will", true), listen("expected", false)}
	w.Run(30 * second)
	speaks.Conn.Spoke()
	w.Run(30 * second)
	for _, n := range append(devices, person) {
		n.Close(edge.EndedByEOF)
	}
	w.Run(10 * time.Minute)
	stays.Close(edge.EndedByEOF)
	w.Run(time.Minute)
	w.want("", person)
	w.want("online crashed", append(devices, stays)...)
}
