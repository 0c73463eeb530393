package window

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// simulate drains messages of one size over a link with an endless queue. It
// returns the rate in the last second, and the longest round trip in the second half.
func simulate(t *testing.T, limits Options, rtt time.Duration, bytesPerSecond, size int, span time.Duration) (rate int, worst time.Duration) {
	limits.FirstTimeout, limits.LeastTimeout = 10*time.Second, 3*time.Second
	w := New[struct{}](limits, &Memory{})
	type arrival struct {
		id       uint16
		sent, at time.Time
	}
	var (
		onTheWay       fifo.Queue[arrival]
		id             uint16
		start          = time.Now()
		free, progress = start, start
	)
	for now := start; now.Sub(start) < span; now = now.Add(time.Millisecond) {
		for onTheWay.Len() > 0 && !onTheWay.Items()[0].at.After(now) {
			next := onTheWay.Items()[0]
			onTheWay.Pop()
			w.Remove(next.id, now)
			progress = now
			if now.Sub(start) > span/2 {
				worst = max(worst, now.Sub(next.sent))
			}
			if now.Sub(start) >= span-time.Second {
				rate++
			}
		}
		for w.HasRoom(now) && (w.MinRTT > 0 || w.Count == 0) {
			length := size
			if w.MinRTT == 0 {
				length = 400 // the status
			}
			id++
			free = clock.Later(free, now).Add(time.Duration(length) * time.Second / time.Duration(bytesPerSecond))
			w.Add(id, struct{}{}, length, now)
			onTheWay.Push(arrival{id, now, free.Add(rtt)})
		}
		if now.Sub(progress) > w.Timeout(size) {
			t.Fatalf("a working link was given up after %v", now.Sub(start))
		}
	}
	return rate, worst
}

func TestWindowFillsALongFastLinkWithinTwoSeconds(t *testing.T) {
	if rate, _ := simulate(t, Options{Limits: cloud.Limits{InFlight: MaxCount}}, 200*time.Millisecond, 100e6, 170, 2*time.Second); rate < 35_000 {
		t.Errorf("%d messages a second", rate)
	}
}

func TestWindowKeepsASlowLinkFullAndItsQueueShort(t *testing.T) {
	rate, worst := simulate(t, Options{Limits: cloud.Limits{InFlight: MaxCount}}, 800*time.Millisecond, 8000, 170, time.Minute)
	if rate < 45 || worst > 5*time.Second {
		t.Errorf("%d messages a second, and round trips up to %v", rate, worst)
	}
}

func TestLargestMessageOnASlowLinkIsWaitedFor(t *testing.T) {
	if _, worst := simulate(t, Options{Limits: cloud.Limits{InFlight: MaxCount}}, 800*time.Millisecond, 8000, 256<<10, 2*time.Minute); worst < 30*time.Second {
		t.Errorf("the longest round trip was %v", worst)
	}
}

func TestRateHoldsInEverySecond(t *testing.T) {
	for _, span := range []time.Duration{time.Second, 3 * time.Second} {
		if rate, _ := simulate(t, Options{Limits: cloud.Limits{InFlight: MaxCount, Rate: 100}}, time.Millisecond, 100e6, 170, span); rate > 100 || rate < 95 {
			t.Errorf("%d messages in second %v", rate, span)
		}
	}
}

func TestLongWaitsForALargePublishAreRareAndTheOneThatWorksIsKept(t *testing.T) {
	const size = 200_000
	var memory Memory
	now := time.Now()
	// try reports whether the publish is waited for, on a link that seemed fast.
	try := func(takes time.Duration) (arrived bool, waited time.Duration) {
		w := New[struct{}](Options{LeastTimeout: 3 * time.Second}, &memory)
		w.Add(1, struct{}{}, 1000, now)
		w.Remove(1, now.Add(time.Millisecond))
		w.Add(2, struct{}{}, size, now)
		if timeout := w.Timeout(size); timeout < takes {
			w.TimedOut()
			return false, timeout
		}
		w.Remove(2, now.Add(takes))
		return true, takes
	}
	var lost time.Duration
	for n := 1; n <= 9; n++ {
		arrived, waited := try(100 * time.Second) // 16 kbit/s
		lost += waited
		if arrived != (n >= 8) || n == 3 && lost > 25*time.Second {
			t.Fatalf("try %d: arrived is %v after %v in all", n, arrived, lost)
		}
	}
}
