package edge

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestLoopCoalescesOnlyUnderAStreamThatNeedsNoAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		gap         time.Duration
		events      int
		answerEvery int
		want        int // waits in 160 rounds
	}{
		"a fleet's heartbeats": {200 * time.Microsecond, 10, 0, 160 - streamRounds + 1},
		"a trickle":            {5 * time.Millisecond, 1, 0, 0},
		"requests and answers": {50 * time.Microsecond, 1, 4, 0},
		"one fast client":      {50 * time.Microsecond, 1, 0, 160 / (streamRounds + 1)},
		"timers alone":         {50 * time.Microsecond, 0, 0, 0},
	} {
		var loop coalescer
		var now clock.Instant
		waits := 0
		for round := range 160 {
			now = now.Add(c.gap)
			loop.answered = c.answerEvery > 0 && round%c.answerEvery == 0
			if loop.afterRound(now, c.events, false) {
				waits++
			}
		}
		equal(t, name, waits, c.want)
	}
}
