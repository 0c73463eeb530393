package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
)

func TestABatchCannotBorrowTheMonitorsRights(t *testing.T) {
	u := unpacker{filters: []string{"#", "$SYS/#"}}
	for name, want := range map[string]bool{
		"gate/a/heartbeat": true, "pulsegate/gw/data/a": true,
		"pulsegate/other/data": false, "pulsegate/other/cmd/a": false, "pulsegate/gw/cmd/a": false, "pulsegate/gw/batch": false,
		"pulsegate/gw/status": false, "pulsegate/gw/devices/a": false, "$SYS/broker": false, "gate/\x07": false,
	} {
		if u.allows("gw", name) != want {
			t.Errorf("%q: allowed is not %v", name, want)
		}
	}
	if u.filters = []string{"gate/#"}; u.allows("gw", "other/a") {
		t.Error("the filter does not confine")
	}
}

func TestWhatWouldEndTheConnectionIsLeftOut(t *testing.T) {
	item := format.Item{Stream: "s", N: 7, Time: time.UnixMilli(42), Message: message.Message{Payload: []byte{0xff}, Properties: &message.Properties{
		UTF8: true, ResponseTopic: "a/#", ContentType: "text/plain",
		User: []message.UserProperty{{Name: "pg-id", Value: "forged:1"}, {Name: "nul", Value: "\x00"}, {Name: "unit", Value: "C"}},
	}}}
	p := stamped(&item).Properties
	want := []message.UserProperty{{Name: "unit", Value: "C"}, {Name: "pg-id", Value: "s:7"}, {Name: "pg-time", Value: "42"}}
	if p.UTF8 || p.ResponseTopic != "" || p.ContentType != "text/plain" || !slices.Equal(p.User, want) {
		t.Errorf("sent with %+v", p)
	}
}
