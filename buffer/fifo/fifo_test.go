package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	var q Queue[int]
	var want []int
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 20_000 {
		switch choice := random.IntN(100); {
		case choice == 0:
			q.Shrink()
		case choice < 50 || len(want) == 0:
			q.Push(i)
			want = append(want, i)
		default:
			at := random.IntN(min(len(want), 3))
			if got := q.Remove(at); got != want[at] {
				t.Fatalf("removed %d, want %d", got, want[at])
			}
			want = slices.Delete(want, at, at+1)
		}
		if !slices.Equal(q.Items(), want) {
			t.Fatalf("holds %v, want %v", q.Items(), want)
		}
	}
}

func TestQueueThatNeverEmptiesStaysSmall(t *testing.T) {
	var q Queue[int]
	for i := range 100_000 {
		if q.Push(i); q.Len() > 10 {
			q.Pop()
		}
	}
	if cap(q.items) > 64 {
		t.Fatalf("room for %d", cap(q.items))
	}
}
