package monitor

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestTheGatewayThatARoamerLeftHasNoSay(t *testing.T) {
	b := newBench(t, "phone-*")
	b.send(b.status("x", report.GatewayOnline), b.status("y", report.GatewayOnline))
	b.send(b.verdict("x", "phone-1", "s:1", report.Online, "", time.Hour), b.verdict("y", "phone-1", "t:1", report.Online, "", time.Minute))
	b.send(b.verdict("x", "phone-1", "s:2", report.Failed, report.Silent, 50*time.Second))
	b.expect("x online", "y online", "x/phone-1 online", "y/phone-1 online")
	b.restart()
	b.expectStory("x", "phone-1", "x/phone-1 online", "y/phone-1 online")
	if x, y := b.gateways["x"].health().Devices, b.gateways["y"].health().Devices; len(x) != 0 || y[report.Online] != 1 {
		t.Errorf("counted %v at x and %v at y", x, y)
	}

	// With its own gateway out of reach, the old failure does not come back.
	b.send(b.status("y", report.GatewayStopped))
	b.expect("y stopped", "y/phone-1"+masked)
	b.wait(time.Minute)
	b.send(b.status("y", report.GatewayOnline), b.verdict("y", "phone-1", "t:2", report.Failed, report.Crashed, 0))
	b.expect("y online", "y/phone-1 failed crashed")

	b.send(message.Message{Topic: "pulsegate/x/devices/phone-1"})
	b.expect()
	b.send(message.Message{Topic: "pulsegate/y/devices/phone-1"})
	b.expect("y/phone-1 forgotten")
}

func TestARoamerIsFollowedAwayFromALostGateway(t *testing.T) {
	b := newBench(t, "phone-*")
	b.send(b.verdict("x", "phone-1", "s:1", report.Online, "", time.Hour), b.status("x", report.GatewayStopped))
	b.wait(time.Hour)
	b.send(b.verdict("y", "phone-1", "t:1", report.Online, "", 2*time.Minute), b.verdict("y", "phone-1", "t:2", report.Failed, report.Hung, time.Minute))
	b.expect("x/phone-1 online", "x stopped", "x/phone-1"+masked, "y/phone-1 online", "y/phone-1 failed hung")
}
