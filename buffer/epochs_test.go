package buffer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestTimeLearnedWithNoOtherWriteSurvivesAPowerCut(t *testing.T) {
	for _, clockWasSet := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			b := openBox(t, Options{})
			must(t, b.close())
			b.time = clocktest.Boot(2, time.Unix(0, 0))
			b.open()
			b.run()
			pass(time.Minute)
			b.store(1, 1, 1)
			pass(time.Hour)
			want := time.Unix(60, 0)
			if clockWasSet {
				b.time.Step(noon.Sub(time.Unix(0, 0)))
				b.clock.Refresh()
				want = noon.Add(time.Minute)
			}
			pass(2 * time.Second)

			b.crash()
			b.time = clocktest.Boot(3, noon.Add(day))
			b.open()
			if got, certain := b.clock.Wall(b.drain(Normal)[0].Received); !got.Equal(want) || certain != clockWasSet {
				t.Errorf("received at %v, certain %v; want %v, %v", got, certain, want, clockWasSet)
			}
		})
	}
}

func TestOldBootsAreForgottenUnlessAMessageNeedsThem(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := openBox(t, Options{MaxSize: MinSize})
		reboot := func(boot int) {
			must(t, b.close())
			b.time = clocktest.Boot(clock.BootID(boot), noon.Add(time.Duration(boot)*day))
			b.open()
		}
		b.send(1, 1)
		must(t, b.SetAside("queue", b.drain(Normal)[0], "refused"))
		b.drain(Priority)
		reboot(2)
		b.send(1, 1)
		const boots = 4 * pruneEvery
		for boot := 3; boot < boots; boot++ {
			b.memory.putEpoch(clock.Epoch{Boot: clock.BootID(boot), Start: noon.Add(time.Duration(boot) * day), Trust: clock.Plausible})
		}
		reboot(boots)
		b.run()
		pass(0)
		b.restart()
		for boot := 1; boot <= boots; boot++ {
			if _, known := b.clock.Wall(clock.Stamp{Boot: clock.BootID(boot)}); known != (boot <= 2 || boot > boots-b.memory.quota.Boots) {
				t.Errorf("boot %d is known: %v", boot, known)
			}
		}
	})
}
