package share

import (
	"fmt"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/message"
)

func row(from Sender, qos byte) batch.Batch {
	body := batch.AppendBody(nil, false, from.Device, from.Group, &message.Message{Topic: "t", QoS: qos})
	return batch.Batch{Data: batch.Append(nil, batch.Mark{}, batch.Entry{Mark: batch.Mark{Position: 1}, Body: body})}
}

func TestLoneDeviceAndLoneGroupLeaveRoom(t *testing.T) {
	const room = 9900
	var l Ledger
	camera, neighbour := Sender{"camera", "key apm"}, Sender{"neighbour", "key apm"}
	l.Charge(1, row(camera, 1), 900)
	limits := l.Limits(nil, room, room-900)
	if own, group := limits.Tightest(camera), limits.Tightest(neighbour); 900+own.Left != room/9*8 || 900+group.Left != room/33*32 || group.Of.Device != "" {
		t.Errorf("the device has %+v, and its group %+v", own, group)
	}
	if limits.Tightest(Sender{Device: "other"}) != unlimited {
		t.Error("a device that holds nothing has a limit")
	}
}

func TestHeaviestAreThinnedTogetherIfAboutAlike(t *testing.T) {
	var l Ledger
	for device, cost := range map[string]int64{"a": 100, "b": 60, "quiet": 40} {
		l.Charge(1, row(Sender{Device: device}, 0), cost)
	}
	l.Charge(1, row(Sender{Device: "acknowledged"}, 1), 1000)
	got := l.Heaviest([disk.Lanes]uint64{9, 9}, 2000)
	if len(got) != 2 || !got[l.senders[Sender{Device: "a"}]] || !got[l.senders[Sender{Device: "b"}]] {
		t.Errorf("chose %v", got)
	}
}

func TestInventedNamesTakeBoundedMemoryAndStillCount(t *testing.T) {
	var l Ledger
	for n := range 3 * maxSenders {
		l.Charge(1, row(Sender{fmt.Sprint(n), "listener"}, 1), 10)
	}
	if left := l.Limits(nil, 30*maxSenders, 0).Tightest(Sender{"next", "listener"}).Left; len(l.senders) > maxSenders+1 || left > 0 {
		t.Errorf("%d senders, with %d bytes left", len(l.senders), left)
	}
}
