package record

import (
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

var cutOff = verdict.Entry{
	Status: verdict.RouterDown, Since: clock.Stamp{Boot: 1, At: 5}, Decided: clock.Stamp{Boot: 2, At: 3}, Period: time.Minute,
	Via: "10.0.0.2", Incident: "abc", Facts: []evidence.Fact{evidence.PeersQuiet.About("eth0").With(2, 3)},
}

func sameBoot(s clock.Stamp) clock.Instant { return s.At }

func TestDeviceIsReadAsWrittenAndRefusedIfCut(t *testing.T) {
	want := &Device{
		Beating: true, Sleeper: true, Hub: true, Seen: clock.Stamp{Boot: 1, At: 4},
		Local: netip.MustParseAddr("10.0.0.1"), Remote: netip.MustParseAddr("fe80::2%br0"), NextHop: netip.MustParseAddr("10.0.0.2"),
		Interface: "br0", Port: "lan1", Scope: 1<<32 - 1, Parent: "hub", Credential: "fleet", Certificate: 1<<62 - 1, History: History{}.With(cutOff),
	}
	value := want.Encode(4)
	got, err := DecodeDevice(value, sameBoot)
	if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(got.History.Latest(), cutOff) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for cut := range value {
		if _, err := DecodeDevice(value[:cut], sameBoot); err == nil {
			t.Fatalf("%d of %d bytes were accepted", cut, len(value))
		}
	}
}

func TestIncidentIsReadAsWritten(t *testing.T) {
	want := Incident{Cause: cutOff, Size: 300, Names: []string{"a", "b"}}
	if got, err := DecodeIncident(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}
