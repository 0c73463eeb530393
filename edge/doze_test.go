package edge

import (
	"testing"
	"time"
)

func TestLoopDozesOnlyUnderAStreamThatNeedsNoAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		gap         time.Duration
		events      int
		answerEvery int
		want        int // dozes in 160 rounds
	}{
		"a fleet's heartbeats": {200 * time.Microsecond, 10, 0, 160 - streamRounds + 1},
		"a trickle":            {time.Millisecond, 1, 0, 0},
		"requests and answers": {50 * time.Microsecond, 1, 4, 0},
		"one fast client":      {50 * time.Microsecond, 1, 0, 160 / (streamRounds + 1)},
		"timers alone":         {50 * time.Microsecond, 0, 0, 0},
	} {
		var b Broker
		dozes := 0
		for round := range 160 {
			b.now = b.now.Add(c.gap)
			b.dozer.answered = c.answerEvery > 0 && round%c.answerEvery == 0
			if b.shouldDoze(c.events) {
				dozes++
			}
		}
		equal(t, name, dozes, c.want)
	}
}
