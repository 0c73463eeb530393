package cloud

import (
	"fmt"
	"testing"
	"time"
)

func TestServicesAreKnownByTheirHostNames(t *testing.T) {
	for host, want := range map[string]string{
		"a1-ats.iot.eu-west-1.amazonaws.com":          "aws-iot-core",
		"A1.ats.iot.cn-north-1.amazonaws.com.cn.":     "aws-iot-core",
		"n.westeurope-1.ts.eventgrid.azure.net":       "azure-event-grid",
		"hub.azure-devices.net":                       "Azure IoT Hub",
		"thingsboard.cloud":                           "ThingsBoard",
		"ec2-1-2-3-4.eu-west-1.compute.amazonaws.com": "",
	} {
		if got := string(ForHost(host)) + FixedTopics(host); got != want {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}

func TestPacerRemembersEachRetainedTopicForItsGap(t *testing.T) {
	p, start := Pacer{Limits: Limits{RetainedGap: time.Second}}, time.Now()
	at := func(n int) time.Time { return start.Add(time.Duration(n) * 10 * time.Millisecond) }
	for n := range 1000 {
		p.Retained(fmt.Sprint(n), at(n))
		if old := max(n-99, 0); !p.NextRetained(fmt.Sprint(old)).Equal(at(old + 100)) {
			t.Fatalf("topic %d was forgotten at %d", old, n)
		}
	}
	if kept := len(p.retained) + len(p.older); kept > 202 {
		t.Errorf("%d topics are kept", kept)
	}
}
