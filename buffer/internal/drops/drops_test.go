package drops

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestSavedDropsBecomeOneEventForEachCause(t *testing.T) {
	c := clock.New(clocktest.Boot(1, time.Now()))
	before, after := Counter{Clock: c}, Counter{Clock: c}
	before.Add(DiskFailing, "", disk.Drops{Count: 2, From: c.StampAt(5), To: c.StampAt(9)})
	before.Add(DiskFailing, "", disk.OneDrop(c.StampAt(3)))
	if err := after.Load(before.Save()); err != nil {
		t.Fatal(err)
	}
	events := after.Events()
	if len(events) != 1 || events[0].Count != 3 || events[0].From.At != 3 || events[0].To.At != 9 || !after.Due(true).IsZero() {
		t.Errorf("events: %+v", events)
	}
}
