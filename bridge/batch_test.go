package bridge

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestBrokenLinkDoesNotShrinkBatchesForGood(t *testing.T) {
	now, lost := time.Now(), publish{Of: origin{content: 4000}, Size: 1000}
	limit := batchLimit{hold: backoff.Backoff{First: time.Minute, Max: time.Hour}, proven: lost.Size}
	limit.shrink(lost, now)
	equal(t, "after the loss of a size that has passed", limit.at(now), maxBatchBytes)
	limit.shrink(lost, now)
	equal(t, "after its second loss", limit.at(now), 2000)
	equal(t, "later", limit.at(now.Add(time.Minute)), maxBatchBytes)
}

func TestMessageThatEndsItsBatchIsFoundWithoutBackoff(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
		_, items, _ := format.ParseBatch(m.Payload)
		return when(slices.ContainsFunc(items, func(it format.Item) bool { return string(it.Payload) == "1000" }), mock.Close)
	}))
	f := newFixture(t, Config{Format: Batch, BatchDelay: time.Millisecond}, broker.Address)
	f.beats(4000)
	f.env.timing.aside.ClosingRetry = time.Hour
	f.start().waitSetAside(1)
	equal(t, "dead letters", f.deadLetters(), []string{"1000"})
	equal(t, "distinct arrivals", len(firstArrivals(unpacked(t, Batch, broker))), 3999)
	if n := len(taken(broker, format.BatchTopic("gw"))); n > 100 {
		t.Errorf("the batches stayed small: there were %d", n)
	}
	if n := strings.Count(f.output(), "the uplink is down"); n > 3 {
		t.Errorf("%d closes passed for outages", n)
	}
}
