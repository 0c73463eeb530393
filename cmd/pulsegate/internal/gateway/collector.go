package gateway

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Left alone, Go lets garbage grow as large as all that is live, so a budget that is
// full would be spent twice. With less than this, collecting would take more time
// than the work that makes the garbage.
const leastGarbage, leastGarbagePercent = 4 << 20, 15

// softLimit holds the runtime to half of the budget, for as long as what is live allows that.
func softLimit(budget, live, overhead int64) int64 {
	return max(budget/2, overhead+live+max(leastGarbage, live*leastGarbagePercent/100))
}

// runtimeMemory returns the live heap, and what the runtime holds beside objects and free pages.
func runtimeMemory() (live, overhead int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return value(0), value(1) - value(2) - value(3) - value(4)
}

// followBudget steers the collector after each collection, unless the environment
// has its own settings.
func followBudget(ctx context.Context, budget func() int64) {
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	defer debug.SetMemoryLimit(math.MaxInt64) // one that no longer follows the heap would thrash
	collected := make(chan struct{}, 1)
	var limit int64
	for ctx.Err() == nil {
		runtime.AddCleanup(new(*int), wake.Signal, collected)
		live, overhead := runtimeMemory()
		if now := softLimit(budget(), live, overhead); now != limit {
			limit = now
			debug.SetMemoryLimit(limit)
		}
		select {
		case <-ctx.Done():
		case <-collected:
		}
	}
}

// steering runs followBudget from before the state is loaded until after it is
// closed, since a start and a stop make garbage too.
type steering struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func steerCollector(budget func() int64) *steering {
	ctx, cancel := context.WithCancel(context.Background())
	s := &steering{cancel: cancel}
	s.running.Go(func() { followBudget(ctx, budget) })
	return s
}

func (s *steering) Close() error {
	s.cancel()
	s.running.Wait()
	return nil
}

func (g *Gateway) memoryBudget() int64 {
	if broker := g.reporter.broker.Load(); broker != nil {
		return broker.Stats().MaxMemory
	}
	return g.applied.Load().Edge.Limits.WithDefaults().Memory
}
