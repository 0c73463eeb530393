package buffer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/buffer/clock/clocktest"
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
