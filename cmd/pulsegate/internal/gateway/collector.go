package gateway

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Left alone, Go lets garbage grow as large as all that is live, so a budget that
// is full would be spent twice.
const (
	// Garbage may take this part of limits.memory, or less while a device is heavy.
	garbageShare, tightGarbageShare = 4, 16
	// Below this, collecting would take more time than the work that makes the garbage.
	leastGCPercent = 10
	// What the heap and stacks take beside the budget: the buffer's above all.
	unbudgetedMemory = 32 << 20
)

func gcPercent(held edge.Stats, live uint64) int {
	garbage := held.MaxMemory / garbageShare
	if held.HeavyDevice {
		garbage = held.MaxMemory / tightGarbageShare
	}
	percent := 100 * garbage / max(int64(live), 1)
	return int(min(max(percent, leastGCPercent), 100)) / 10 * 10
}

// steerCollector follows limits.memory after each collection, unless the
// environment has its own settings.
func (g *Gateway) steerCollector(ctx context.Context) error {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		<-ctx.Done()
		return nil
	}
	collected := make(chan struct{}, 1)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var percent int
	var budget int64
	for {
		runtime.AddCleanup(new(*int), wake.Signal, collected)
		held := g.broker.Stats()
		if held.MaxMemory != budget {
			budget = held.MaxMemory
			debug.SetMemoryLimit(budget + budget/4 + unbudgetedMemory)
		}
		metrics.Read(live)
		if now := gcPercent(held, live[0].Value.Uint64()); now != percent {
			percent = now
			debug.SetGCPercent(percent)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-collected:
		}
	}
}
