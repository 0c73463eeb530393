package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestAReplayAheadOfTheQueueStands(t *testing.T) {
	for _, olderID := range []string{"t:5", "s:5"} { // of this run of the gateway, and of the one before
		b := site(t)
		newest := b.verdict("gw", "a", "t:6", report.Online, "", time.Minute)
		b.send(retained(newest), b.verdict("gw", "a", olderID, report.Failed, report.Hung, 2*time.Minute), newest)
		b.expect("gw/a online", "gw/a failed hung (superseded)")
		b.expectStory("gw", "a", "gw/a online", "gw/a failed hung", "gw/a online")
	}
}

func TestAWrongClockPinsNoVerdict(t *testing.T) {
	b := site(t)
	b.send(retained(b.verdict("gw", "a", "x:1", report.Left, "", -24*time.Hour)))
	b.send(b.verdict("gw", "a", "t:1", report.Online, "", 0), b.verdict("gw", "a", "u:1", report.Failed, report.Hung, 48*time.Hour))
	b.expect("gw/a left", "gw/a online", "gw/a failed hung")
}

func TestAResendCorrectsTimesQuietly(t *testing.T) {
	b := site(t)
	b.send(b.verdict("gw", "a", "s:1", report.Online, "", time.Minute))
	b.expect()
	if since := b.gateways["gw"].devices["a"].shown().Since; !since.Equal(b.now.Add(-time.Minute)) {
		t.Errorf("still dated %v", since)
	}
}

// A gateway resends from its first unacknowledged record, the broker replays what
// it retains, and the monitor restarts: each verdict is still announced once, in order.
func TestEachVerdictIsAnnouncedOnce(t *testing.T) {
	for seed := range uint64(5) {
		b, random := newBench(t), rand.New(rand.NewPCG(seed, 0))
		var log []message.Message
		for n := range 150 {
			b.wait(time.Second)
			name, state := fmt.Sprint("d", random.IntN(3)), report.States[random.IntN(len(report.States))]
			log = append(log, b.verdict("gw", name, fmt.Sprintf("run%d:%d", n/40, n%40), state, "", 0))
			b.send(log[n])
			switch random.IntN(12) {
			case 0:
				b.send(log[max(n-random.IntN(20), 0):]...)
			case 1:
				b.send(retained(log[n]))
			}
			b.expectUnsaved(fmt.Sprintf("gw/%s %s", name, state))
			switch random.IntN(40) { // as in a burst, several changes share a commit
			case 0:
				b.restart()
			case 1, 2, 3, 4:
				b.commit()
			}
		}
		for _, d := range b.gateways["gw"].devices {
			if history, _ := b.history(d); len(history) != maxHistory {
				t.Errorf("seed %d: %d verdicts are kept", seed, len(history))
			}
		}
	}
}
