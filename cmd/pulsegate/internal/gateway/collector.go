package gateway

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Left alone, Go lets garbage grow as large as all that is live, so a budget that
// is full would be spent twice.
const (
	garbageShare = 8 // garbage may take this part of limits.memory, where that is less
	// Below this, collecting would take more time than the work that makes the garbage.
	leastGCPercent = 20
	// What the heap and stacks take beside the budget: the buffer's above all.
	unbudgetedMemory = 32 << 20
)

func gcPercent(budget int64, live uint64) int {
	percent := 100 * budget / garbageShare / max(int64(live), 1)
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
		if now := g.applied.Load().Edge.Limits.WithDefaults().Memory; now != budget {
			budget = now
			debug.SetMemoryLimit(budget + budget/4 + unbudgetedMemory)
		}
		metrics.Read(live)
		if now := gcPercent(budget, live[0].Value.Uint64()); now != percent {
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
