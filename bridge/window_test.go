package bridge

import (
	"testing"
	"time"
)

// simulate drains messages of one size over a link with an endless queue. It
// returns the rate in the last second, and the longest round trip in the second half.
func simulate(t *testing.T, limits Limits, rtt time.Duration, bytesPerSecond, size int, span time.Duration) (rate int, worst time.Duration) {
	w, a := newWindow(limits, &linkMemory{}, realTiming), newAlarm()
	defer a.Stop()
	type arrival struct {
		id       uint16
		sent, at time.Time
	}
	var (
		onTheWay       numbered[arrival]
		id             uint16
		start          = time.Now()
		free, progress = start, start
	)
	for now := start; now.Sub(start) < span; now = now.Add(time.Millisecond) {
		for onTheWay.len() > 0 && !onTheWay.items()[0].at.After(now) {
			next := onTheWay.items()[0]
			onTheWay.pop()
			w.land(next.id, now)
			if progress = now; now.Sub(start) > span/2 {
				worst = max(worst, now.Sub(next.sent))
			}
			if now.Sub(start) >= span-time.Second {
				rate++
			}
		}
		for w.hasRoom(now, a) && (w.minRTT > 0 || w.count == 0) {
			length := size
			if w.minRTT == 0 {
				length = 400 // the status
			}
			id++
			free = later(free, now).Add(time.Duration(length) * time.Second / time.Duration(bytesPerSecond))
			w.launch(id, flight{size: length, sent: now})
			onTheWay.push(arrival{id, now, free.Add(rtt)})
		}
		if now.Sub(progress) > w.patience(size) {
			t.Fatalf("a working link was given up after %v", now.Sub(start))
		}
	}
	return rate, worst
}

func TestWindowFillsALongFastLinkWithinTwoSeconds(t *testing.T) {
	if rate, _ := simulate(t, Limits{InFlight: maxInFlight}, 200*time.Millisecond, 100e6, 170, 2*time.Second); rate < 35_000 {
		t.Errorf("%d messages a second", rate)
	}
}

func TestWindowKeepsASlowLinkFullAndItsQueueShort(t *testing.T) {
	rate, worst := simulate(t, Limits{InFlight: maxInFlight}, 800*time.Millisecond, 8000, 170, time.Minute)
	if rate < 45 || worst > 5*time.Second {
		t.Errorf("%d messages a second, and round trips up to %v", rate, worst)
	}
}

func TestLargestMessageOnASlowLinkIsWaitedFor(t *testing.T) {
	if _, worst := simulate(t, Limits{InFlight: maxInFlight}, 800*time.Millisecond, 8000, 256<<10, 2*time.Minute); worst < 30*time.Second {
		t.Errorf("the longest round trip was %v", worst)
	}
}

func TestRateHoldsInEverySecond(t *testing.T) {
	for _, span := range []time.Duration{time.Second, 3 * time.Second} {
		if rate, _ := simulate(t, Limits{InFlight: maxInFlight, Rate: 100}, time.Millisecond, 100e6, 170, span); rate > 100 || rate < 95 {
			t.Errorf("%d messages in second %v", rate, span)
		}
	}
}
