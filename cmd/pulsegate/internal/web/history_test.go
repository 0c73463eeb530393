package web

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// at is a moment some seconds after boot, on a box whose clock read start at boot.
func at(seconds, start int64) moment {
	return moment{clock.Instant(time.Duration(seconds) * time.Second), time.Unix(start+seconds, 0)}
}

func unix(seconds int64) report.Time { return report.Time{Time: time.Unix(seconds, 0)} }

func uplink(state report.UplinkState, cause string, since int64) []Gateway {
	return []Gateway{{Name: "gw", Uplink: report.Uplink{State: state, Cause: cause, Since: unix(since)}}}
}

func TestOutagesKeepTheirPlaceWhenTheClockIsSet(t *testing.T) {
	const set = 1_800_000_000
	h := newHistory(0)
	h.sample(at(5, 0), uplink(report.UplinkDown, notConfigured, 1))
	h.sample(at(10, 0), uplink(report.UplinkDown, connecting, 9))
	h.sample(at(15, 0), uplink(report.UplinkDown, "dns", 12))
	h.sample(at(20, 0), uplink(report.UplinkDown, "no_carrier", 12))
	h.sample(at(25, set), uplink(report.UplinkUp, "", set+23))
	for range 2 { // one that fell between two samples
		h.noteOutage(at(29, set), report.Event[report.Time]{Origin: report.Origin{Gateway: "gw"}, From: unix(set + 26), To: unix(set + 28), Cause: "refused"})
	}
	want := []stretch{{From: (set + 12) * 1000, To: (set + 23) * 1000, Cause: "no_carrier"}, {From: (set + 26) * 1000, To: (set + 28) * 1000, Cause: "refused"}}
	if got := h.outages("gw", at(30, set), time.Hour); !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	if got := h.outages("gw", at(30, set), 5*time.Second); !slices.Equal(got, want[1:]) {
		t.Errorf("the last 5 s hold %v", got)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	h := newHistory(0)
	for second := int64(10); second < 20*maxOutages; second += 10 {
		h.sample(at(second, 0), uplink(report.UplinkDown, "timeout", second-2))
	}
	if n := len(h.gateways["gw"].outages); n != maxOutages {
		t.Errorf("%d outages are kept", n)
	}
	h.sample(at(1e6, 0), nil)
	if len(h.gateways) != 0 {
		t.Error("a forgotten gateway is kept")
	}
}
