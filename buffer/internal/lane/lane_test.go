package lane

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A gap would lose records only with a reader in the wrong place, so this looks for it directly.
func TestMemoryHasNoGapsAndCountsExactly(t *testing.T) {
	random, l := rand.New(rand.NewPCG(1, 2)), New(disk.LaneTotals{})
	var write *Write
	for range 20_000 {
		switch op := random.IntN(10); {
		case op < 6:
			l.Add(l.Stream, l.Last+1, clock.Stamp{Boot: 1}, make([]byte, random.IntN([]int{100, 3000, 80_000}[op/2])))
		case op < 8:
			l.MarkInFlight(l.Read(max(l.sent, l.MemoryStart()), &Place{}))
			l.Ack(l.Acked + random.Uint64N(30))
		case write == nil:
			w, _ := l.Begin()
			l.Take(&w, false)
			write = &w
		default:
			l.Finish(*write, l.LaneTotals)
			write = nil
		}
		end, unwritten := l.Last, 0
		for _, g := range slices.Backward(l.segments) {
			if g.end.Position != end || g.sealed && end <= l.Acked {
				t.Fatalf("a segment ends at %d, the next begins after %d, and %d is acknowledged", g.end.Position, end, l.Acked)
			}
			end, unwritten = g.whole.Base.Position, unwritten+len(g.whole.Data)-g.unwritten.offset
		}
		if l.Unwritten != int64(unwritten) {
			t.Fatalf("%d bytes are unwritten; it counts %d", unwritten, l.Unwritten)
		}
	}
}
