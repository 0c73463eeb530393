package monitor

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

const masked = " unknown gateway_unreachable"

func TestAnOutageBlamesNoDeviceAndFillsInAfterwards(t *testing.T) {
	b := site(t)
	b.send(b.status("gw", report.GatewayLost))
	b.wait(5 * time.Second)
	b.expect("gw unreachable connection_lost", "gw/a"+masked, "gw/b"+masked)
	b.restart()
	b.expectStory("gw", "a", "gw/a online", "gw/a"+masked)

	b.wait(10 * time.Minute)
	died := b.now.Add(-7 * time.Minute)
	b.send(b.status("gw", report.GatewayCatchingUp), b.verdict("gw", "a", "s:3", report.Failed, report.Crashed, 7*time.Minute))
	if since := b.changes[1].verdict.Since; !since.Equal(died) {
		t.Errorf("dated %v, not %v", since, died)
	}
	b.wait(2 * settle)
	b.expect("gw catching_up", "gw/a failed crashed")
	b.send(b.outage("gw", "s:4", 10*time.Minute))
	b.wait(settle)
	b.expect("gw uplink_outage", "gw/b online")
	b.expectStory("gw", "a", "gw/a online", "gw/a failed crashed")
}

func TestARestartWhileAGatewayReturnsLeavesNoDeviceUnknown(t *testing.T) {
	b := site(t)
	b.send(b.status("gw", report.GatewayStopped), b.status("gw", report.GatewayCatchingUp))
	b.restart()
	b.wait(settle)
	b.expect("gw/a online", "gw/b online")
}

func TestALateWillIsNotBelieved(t *testing.T) {
	b := site(t)
	b.send(b.status("gw", report.GatewayLost))
	b.wait(4 * time.Second)
	b.send(b.status("gw", report.GatewayOnline))
	b.wait(time.Minute)
	b.expect()
}

func TestOnlyThePresentConnectionsWillCounts(t *testing.T) {
	b := newBench(t)
	status := func(state report.GatewayState, connection int64) message.Message {
		return encode("pulsegate/gw/status", report.Status{State: state, Instance: "i", Connection: connection})
	}
	b.send(status(report.GatewayOnline, 1), status(report.GatewayOnline, 2))
	b.wait(time.Minute)
	b.send(status(report.GatewayLost, 1))
	b.wait(time.Minute)
	b.expect("gw online")
	b.send(status(report.GatewayLost, 2))
	b.wait(time.Minute)
	b.expect("gw unreachable connection_lost")
}

func TestAWillOutlivesARestartAndWaitsAgain(t *testing.T) {
	b := site(t)
	b.send(b.status("gw", report.GatewayLost))
	b.now = b.now.Add(time.Hour)
	b.restart()
	b.wait(4 * time.Second)
	b.expect()
	b.wait(time.Second)
	b.expect("gw unreachable connection_lost", "gw/a"+masked, "gw/b"+masked)
}

func TestAFailureBehindALostGatewayWaitsForItsReturn(t *testing.T) {
	b := newBench(t)
	failed := retained(b.verdict("gw", "a", "s:1", report.Failed, report.Silent, time.Hour))
	b.send(retained(b.status("gw", report.GatewayLost)), failed)
	b.expect("gw unreachable connection_lost", "gw/a"+masked)
	if counts := b.gateways["gw"].health().Devices; len(counts) != 1 || counts[report.Unknown] != 1 {
		t.Errorf("counted %v", counts)
	}
	b.restart()
	b.send(failed, b.status("gw", report.GatewayOnline))
	b.wait(settle)
	if last := b.changes[len(b.changes)-1]; !last.urgent() || len(last.verdict.Evidence) == 0 {
		t.Errorf("the failure is announced as %s", last.appendJSON(nil))
	}
	b.expect("gw online", "gw/a failed silent")
}

func TestAStoppedGatewayStaysStopped(t *testing.T) {
	b := site(t)
	b.send(b.status("gw", report.GatewayStopped), b.status("gw", report.GatewayLost))
	b.wait(time.Minute)
	b.expect("gw stopped", "gw/a"+masked, "gw/b"+masked)
}

func TestAGatewayWhoseWillWasLostIsNoticed(t *testing.T) {
	b := site(t)
	stale := retained(b.status("gw", report.GatewayOnline))
	b.wait(2 * time.Hour)
	b.send(stale)
	b.expect()
	b.wait(10 * time.Minute)
	b.expect("gw unreachable no_status", "gw/a"+masked, "gw/b"+masked)
	b.send(stale)
	b.expect()
	b.send(b.verdict("gw", "a", "s:3", report.Left, "", 0))
	b.expect("gw online", "gw/a left")

	b = newBench(t)
	b.send(retained(b.verdict("retired", "a", "s:1", report.Online, "", time.Hour)))
	b.wait(gatewaysReconnect)
	b.expect("retired/a online", "retired unreachable no_status", "retired/a"+masked)

	b = site(t)
	b.noteConnection(false, b.now)
	b.wait(gatewaysReconnect)
	b.expect("gw unreachable no_status", "gw/a"+masked, "gw/b"+masked)
}

func TestOnlyNewsInTheHealthIsPrinted(t *testing.T) {
	b := site(t)
	health := &report.Health{Version: "1.0", Buffer: report.BufferHealth{Messages: 7}, Devices: map[report.State]int{report.Online: 5}}
	status := report.Status{State: report.GatewayOnline, Health: health}
	b.send(encode("pulsegate/gw/status", status))
	b.expect()
	if shown := b.gateways["gw"].health(); shown.Buffer.Messages != 7 || shown.Warnings[0].Code != "verdicts_missing" {
		t.Errorf("shown as %+v", shown)
	}
	health.Warnings = []report.Warning{{Code: "buffer_filling"}}
	b.send(encode("pulsegate/gw/status", status))
	b.expect("gw online")
}
