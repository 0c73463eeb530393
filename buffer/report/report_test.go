package report

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestPublishedForms(t *testing.T) {
	noon := time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)
	c := clock.New(clocktest.Boot(1, noon))
	at := func(d time.Duration) clock.Stamp { return c.StampAt(clock.Instant(d)) }
	for _, want := range []struct {
		report         Report
		topic, payload string
		retain         bool
	}{
		{
			Report{Verdict: &Verdict[clock.Stamp]{Device: "plc", State: Unknown, Cause: NeverSeen, Since: at(0), Decided: at(1500 * time.Millisecond)}},
			"pulsegate/gw/devices/plc",
			`{"id":"s:1","gateway":"gw","device":"plc","state":"unknown","cause":"never_seen","since":"2027-03-01T12:00:00.000Z","decided":"2027-03-01T12:00:01.500Z","last_seen":null,"evidence":[]}`,
			true,
		},
		{
			Report{Event: &Event[clock.Stamp]{Type: Restart, Time: at(0), From: clock.Stamp{Boot: 7}, Message: "m"}},
			"pulsegate/gw/events",
			`{"id":"s:1","gateway":"gw","time_uncertain":true,"type":"restart","time":"2027-03-01T12:00:00.000Z","from":"1970-01-01T00:00:00.000Z","message":"m"}`,
			false,
		},
		{Report{Forget: "plc"}, "pulsegate/gw/devices/plc", "", true},
	} {
		got := want.report.Render(c, Origin{ID: "s:1", Gateway: "gw"})
		if got.Topic != want.topic || string(got.Payload) != want.payload || got.Retain != want.retain {
			t.Errorf("got %s retain=%v\n%s\nwant %s retain=%v\n%s", got.Topic, got.Retain, got.Payload, want.topic, want.retain, want.payload)
		}
	}
}
