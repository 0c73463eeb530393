package liveness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
)

func (w *world) visitor(name string, period time.Duration, ending edge.Ending) *node {
	n := w.node(name, period)
	n.visits = ending
	return n.connect()
}

// publishAs is one run of a tool that makes up its client id.
func (w *world) publishAs(device string) {
	tool := w.node(fmt.Sprint("auto-", len(w.nodes)), 0).connect()
	w.judge.Heartbeat(tool.conn, device, w.now)
	tool.close(edge.EndedByDisconnect)
}

func TestOneOffToolsRaiseNoAlarm(t *testing.T) {
	w := newWorld(t, Config{})
	pub := w.visitor("pub", second, edge.EndedByDisconnect)
	pub.frozen = true
	loop := w.visitor("loop", 20*time.Millisecond, edge.EndedByDisconnect)
	w.run(second)
	loop.frozen = true
	brief, sub := w.node("brief", 0).connect(), w.node("mosq-Ab12", 0).connect()
	w.run(2 * second)
	brief.close(edge.EndedByEOF)
	w.run(time.Hour)
	sub.close(edge.EndedByEOF)
	w.run(time.Hour)
	w.want("online left", pub, loop)
	w.want("", brief, sub)
	if w.run(3 * 24 * time.Hour); len(w.judge.devices) != 0 || len(w.stored) != 0 {
		t.Fatalf("%d devices and %d records remain", len(w.judge.devices), len(w.stored))
	}
}

func TestOneOffPublishIsNoSuspectAfterARestart(t *testing.T) {
	w := newWorld(t, Config{})
	pub := w.visitor("pub", second, edge.EndedByDisconnect)
	pub.frozen = true
	w.publishAs("relayed")
	w.run(second)
	w.start(0, w.judge.stamp(w.now)) // as after a crash
	w.run(time.Hour)
	if counts := w.judge.Counts(); counts[report.Left] != 2 {
		t.Fatalf("%v: %q and %q", counts, w.story("pub"), w.story("relayed"))
	}
}

func TestDeviceThatConnectsForEachHeartbeatIsJudgedByItsPeriod(t *testing.T) {
	for _, ending := range []edge.Ending{edge.EndedByDisconnect, edge.EndedByEOF} {
		for _, period := range []time.Duration{second, time.Minute, time.Hour} {
			w := newWorld(t, Config{})
			var fleet []*node
			for i := range 4 {
				fleet = append(fleet, w.visitor(fmt.Sprint("d", i), period, ending))
				w.run(period / 4)
			}
			w.run(2 * period)
			reports, writes := len(w.told["d0"]), w.writes
			if w.run(50 * period); len(w.told["d0"]) != reports || w.writes != writes || reports > 3 {
				t.Fatalf("ending %d, period %v: %d writes, and %q", ending, period, w.writes-writes, w.story("d0"))
			}
			fleet[0].unpowered = true
			w.run(3*period + 10*second)
			if word(fleet[0].last()) != "silent" {
				t.Fatalf("ending %d, period %v: %q", ending, period, w.story("d0"))
			}
			fleet[0].wantDecided(fleet[0].lastBeat, period*3/2+4500*time.Millisecond)

			w.deadSwitch = true
			w.run(3*period + 10*second)
			if counts := w.judge.Counts(); counts[report.Unreachable] != 3 {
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
		w.run(5 * second)
	}
	if len(w.judge.devices) != 3 || len(w.told) != 3 || w.story("plc") != "online" {
		t.Fatalf("%d devices, %d reported, and plc is %q", len(w.judge.devices), len(w.told), w.story("plc"))
	}
	w.run(8 * second)
	if w.story("plc") != "online silent" {
		t.Fatalf("plc is %q", w.story("plc"))
	}
}

func TestThrottledPollerFailsNoneOfItsDevices(t *testing.T) {
	w := newWorld(t, Config{})
	poller := w.node("poller", 0).connect()
	poll := func() {
		for range 10 {
			w.judge.Heartbeat(poller.conn, "plc", w.now)
			w.run(2 * second)
		}
	}
	poll()
	w.judge.Held(poller.conn, true, w.now)
	w.run(time.Minute)
	poller.hear()
	w.judge.Held(poller.conn, false, w.now)
	w.run(10 * second)
	poll()
	if w.story("plc") != "online throttled online" {
		t.Fatalf("plc is %q", w.story("plc"))
	}
	w.run(time.Minute)
	(&node{w: w, name: "plc"}).wantEvidence("published by poller")
}

func TestSecondClientUnderOneNameDoesNotSpeakForTheDevice(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.node("d", 10*second).connect()
	w.run(time.Minute)
	w.node("d", 0).connect().close(edge.EndedByEOF)
	w.visitor("d", second, edge.EndedByDisconnect).frozen = true
	w.run(10 * time.Minute)
	w.want("online", n)
	n.close(edge.EndedByEOF)
	w.run(5 * second)
	w.want("online crashed", n)
}

func TestNameMustBeFitToPublish(t *testing.T) {
	w := newWorld(t, Config{})
	w.publishAs("bell\a")
	w.publishAs(strings.Repeat("x", longestName+1))
	w.node("a/#", second).connect()
	if w.run(time.Minute); len(w.told) != 0 {
		t.Fatalf("reported: %v", w.told)
	}
}

func TestStrangerThatOnlyListensIsNotWatchedAtOnce(t *testing.T) {
	w := newWorld(t, Config{Expected: []string{"expected"}})
	listen := func(name string, durable bool) *node {
		n := w.node(name, 0).connect()
		n.conn.Subscribed(durable)
		return n
	}
	person, stays, speaks := listen("person", false), listen("stays", false), listen("speaks", false)
	devices := []*node{speaks, listen("with a will", true), listen("expected", false)}
	w.run(30 * second)
	speaks.conn.Spoke()
	w.run(30 * second)
	for _, n := range append(devices, person) {
		n.close(edge.EndedByEOF)
	}
	w.run(10 * time.Minute)
	stays.close(edge.EndedByEOF)
	w.run(time.Minute)
	w.want("", person)
	w.want("online crashed", append(devices, stays)...)
}
