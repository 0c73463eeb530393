package monitor

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestSeenAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set idSet
	model := map[messageID]bool{}
	for range 20_000 {
		id := messageID{fmt.Sprint("s", random.IntN(3)), random.Uint64N(300)}
		if set.has(id) != model[id] {
			t.Fatalf("%v is wrongly %v", id, !model[id])
		}
		if !model[id] {
			set.add(id)
			model[id] = true
		}
	}
	for _, st := range set {
		if len(st.Runs) != 1 {
			t.Errorf("a full stream is %v", st.Runs)
		}
	}
}

func TestSeenForgetsTheOldest(t *testing.T) {
	var set idSet
	for n := range uint64(1000) {
		set.add(messageID{fmt.Sprint(n / 10), 2 * n})
	}
	set.trim(15)
	if len(set) != maxStreams || !set.has(messageID{"98", 2 * 985}) || set.has(messageID{"98", 2 * 984}) {
		t.Errorf("left %v", set)
	}
}
