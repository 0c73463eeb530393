package session

import (
	"testing"

	"github.com/pulsegate/pulsegate/edge/kept"
)

func TestQuietSendersDoNotPayWhenTheHeaviestHasNothingLeft(t *testing.T) {
	const quiet, cameras = 100, 3
	var q queue
	for i := range quiet + cameras {
		size := int64(10)
		if i >= quiet {
			size = 100_000
		}
		q.waiting.Push(Delivery{Kept: &kept.Message{Sender: uint32(1 + i), Size: size}})
	}
	for i := range cameras {
		if d := q.removeVictim(); d.Kept.Sender <= quiet {
			t.Fatalf("drop %d took the message of quiet sender %d", i, d.Kept.Sender)
		}
	}
}
