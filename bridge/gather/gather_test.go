package gather

import (
	"math/rand/v2"
	"testing"
	"time"
)

const usual = 500 * time.Millisecond

// play returns the share of messages that travel alone, and the longest that one is held.
func play(arrivals []time.Duration) (alone float64, longest time.Duration) {
	var p Pairing
	for i := 0; i < len(arrivals); {
		count := 1
		for i+count < len(arrivals) && arrivals[i+count] <= arrivals[i]+p.Hold(count, usual) {
			count++
		}
		longest = max(longest, p.Hold(count, usual), arrivals[i+count-1]-arrivals[i])
		if count == 1 {
			alone += 1 / float64(len(arrivals))
		}
		p.Sent(count, arrivals[i])
		i += count
	}
	return alone, longest
}

func TestFewMessagesTravelAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, gap := range []time.Duration{time.Second / 10, 600 * time.Millisecond, 3 * time.Second, 30 * time.Second} {
		var even, uneven []time.Duration
		for i, at := 0, time.Duration(0); i < 2000; i++ {
			at += time.Duration(random.ExpFloat64() * float64(gap))
			even, uneven = append(even, time.Duration(i)*gap), append(uneven, at)
		}
		for name, arrivals := range map[string][]time.Duration{"even": even, "uneven": uneven} {
			// A pair saves several times what a batch of one loses.
			if alone, longest := play(arrivals); alone > 0.5 || longest > Longest {
				t.Errorf("%s, every %v: %.0f%% go alone, after up to %v", name, gap, 100*alone, longest)
			}
		}
	}
}

func TestNoMessageWaitsForASecondThatCannotCome(t *testing.T) {
	var hourly []time.Duration
	for i := range 100 {
		hourly = append(hourly, time.Duration(i)*time.Hour)
	}
	if _, longest := play(hourly); longest != usual {
		t.Errorf("one was held for %v", longest)
	}
}
