package buffer

import (
	"reflect"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestSummaryCountsWhatWaitsByDevice(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		at := func(seconds int) clock.Stamp {
			return b.clock.StampAt(clock.Instant(seconds) * clock.Instant(time.Second))
		}
		for _, device := range []string{"gone", "b", "a", "b", "b"} {
			must(t, b.offer(device, &message.Message{Topic: "t", Payload: []byte("xy")}))
			pass(time.Second)
		}
		b.Ack(Normal, take(t, b.NewReader(Normal), 1)[0].Position)
		got, err := b.Summarize(t.Context())
		must(t, err)
		want := Summary{Tally{4, 8, at(1), at(4)}, []DeviceTally{{"b", Tally{3, 6, at(1), at(4)}}, {"a", Tally{1, 2, at(2), at(2)}}}}
		if !reflect.DeepEqual(got, want) || b.Stats().OldestAgeSeconds != 4 {
			t.Errorf("got %+v and %+v; want %+v", got, b.Stats(), want)
		}
	})
}
