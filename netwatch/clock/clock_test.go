package clock_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

var (
	noon      = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)
	unixEpoch = time.Unix(0, 0)
)

func wantWall(t *testing.T, c *clock.Clock, s clock.Stamp, want time.Time, wantCertain bool) {
	t.Helper()
	if got, certain := c.Wall(s); !got.Equal(want) || certain != wantCertain {
		t.Errorf("Wall = %v, certain %v; want %v, %v", got.UTC(), certain, want.UTC(), wantCertain)
	}
}

func TestStampFrom1970IsCorrectedOnceTheClockIsSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := clocktest.Boot(1, unixEpoch)
		c := clock.New(source)
		source.Skip(time.Minute)
		received := c.Stamp()
		wantWall(t, c, received, unixEpoch.Add(time.Minute), false)

		source.Step(noon.Sub(unixEpoch))
		if step := c.Refresh(); step != noon.Sub(unixEpoch) {
			t.Errorf("step = %v", step)
		}
		wantWall(t, c, received, noon.Add(time.Minute), true)
		if age := c.Age(received); age != 0 {
			t.Errorf("the step aged the stamp by %v", age)
		}

		source.Step(-noon.Sub(unixEpoch))
		c.Refresh()
		wantWall(t, c, received, noon.Add(time.Minute), true)
	})
}

func TestShutdownDateIsNotBelievedWhereATimeServiceRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := clocktest.Boot(1, noon)
		first.Sync()
		before := clock.New(first)
		old := before.Stamp()

		second := clocktest.Boot(2, noon)
		c := clock.New(second)
		c.Restore(before.Epochs())
		second.Skip(time.Minute)
		wantWall(t, c, old, noon, true)
		wantWall(t, c, c.Stamp(), noon.Add(time.Minute), false)
		if age := c.Age(old); age != time.Minute {
			t.Errorf("with no date, age = %v; want the uptime", age)
		}

		second.Step(time.Hour)
		c.Refresh()
		if age := c.Age(old); age != 61*time.Minute || !c.Known() {
			t.Errorf("with the date, age = %v, known = %v", age, c.Known())
		}
	})
}

func TestEarlierBootThatNeverHadTheTimeStaysUncertain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := clock.New(clocktest.Boot(1, unixEpoch))
		c := clock.New(clocktest.Boot(2, noon))
		c.Restore(before.Epochs())
		wantWall(t, c, before.Stamp(), unixEpoch, false)
		wantWall(t, c, clock.Stamp{Boot: 99}, unixEpoch, false)
		wantWall(t, c, c.Stamp(), noon, true)
	})
}

func TestSystemClockAgreesWithPackageTime(t *testing.T) {
	c, err := clock.System()
	if err != nil {
		t.Fatal(err)
	}
	before := time.Now()
	wall, _ := c.Wall(c.Stamp())
	const slack = 50 * time.Millisecond
	if after := time.Now(); wall.Before(before.Add(-slack)) || wall.After(after.Add(slack)) {
		t.Errorf("%v is not between %v and %v", wall, before, after)
	}
}
