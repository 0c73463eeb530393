package bridge

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
)

func TestBrokenLinkDoesNotShrinkBatchesForGood(t *testing.T) {
	now, lost := time.Now(), flight{content: 4000, size: 1000}
	limit := batchLimit{hold: backoff.Backoff{First: time.Minute, Max: time.Hour}, proven: lost.size}
	limit.shrink(lost, now)
	equal(t, "after the loss of a size that has passed", limit.at(now), maxBatchBytes)
	limit.shrink(lost, now)
	equal(t, "after its second loss", limit.at(now), 2000)
	equal(t, "later", limit.at(now.Add(time.Minute)), maxBatchBytes)
}
