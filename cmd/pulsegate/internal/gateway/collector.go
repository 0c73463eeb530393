package gateway

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// Below this, collecting would take more time than the work that makes the garbage.
	leastGCPercent = 15
	// What the heap and stacks take beside the budget: the buffer's above all.
	unbudgetedMemory = 32 << 20
)

// gcPercent lets garbage take a quarter of the budget while little is live, and less
// as the heap nears half of it. Left alone, Go would let it grow as large as all that is live.
func gcPercent(budget, live int64) int {
	garbage := min(max(budget*7/16-live, budget/16), budget/4)
	return int(min(max(100*garbage/max(live, 1), leastGCPercent), 100)) / 5 * 5
}

// followBudget steers the collector after each collection, unless the environment
// has its own settings.
func followBudget(ctx context.Context, memory func() int64) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		<-ctx.Done()
		return
	}
	collected := make(chan struct{}, 1)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	var percent int
	var budget int64
	for ctx.Err() == nil {
		runtime.AddCleanup(new(*int), wake.Signal, collected)
		if now := memory(); now != budget {
			budget = now
			debug.SetMemoryLimit(budget + budget/4 + unbudgetedMemory)
		}
		metrics.Read(live)
		if now := gcPercent(budget, int64(live[0].Value.Uint64())); now != percent {
			percent = now
			debug.SetGCPercent(percent)
		}
		select {
		case <-ctx.Done():
		case <-collected:
		}
	}
}

func (g *Gateway) steerCollector(ctx context.Context) error {
	followBudget(ctx, func() int64 { return g.broker.Stats().MaxMemory })
	return nil
}

// steerWhileLoading keeps a start from taking more memory than the last run did.
func steerWhileLoading(budget int64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var steering sync.WaitGroup
	steering.Go(func() { followBudget(ctx, func() int64 { return budget }) })
	return func() { cancel(); steering.Wait() }
}
