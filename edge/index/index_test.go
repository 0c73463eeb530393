package index

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// every returns all that can be spelt with up to three of these levels.
func every(levels ...string) (all []string) {
	all = slices.Clone(levels)
	for i := 0; strings.Count(all[i], "/") < 2; i++ {
		for _, level := range levels {
			all = append(all, all[i]+"/"+level)
		}
	}
	return all
}

var (
	names   = slices.DeleteFunc(every("a", "b", "", "$SYS", "$SHARE"), func(s string) bool { return topic.CheckName(s) != nil })
	filters = slices.DeleteFunc(every("a", "", "$SYS", "$SHARE", "+", "#"), func(s string) bool { return topic.CheckFilter(s) != nil })
)

func TestMatchAgreesWithTheSpecificationWhileFiltersComeAndGo(t *testing.T) {
	x, present, random := New[string](), map[string]bool{}, rand.New(rand.NewPCG(1, 2))
	for round := range 6 {
		version := x.Version()
		for _, filter := range filters {
			want := round == 0 || round < 5 && random.IntN(2) == 0
			if want && !present[filter] {
				x.Add(filter, filter, filter)
			} else if !want && present[filter] {
				x.Remove(filter, filter)
			}
			present[filter] = want
		}
		if x.Version() == version {
			t.Fatal("the version stayed the same")
		}
		for _, name := range slices.Concat(names, names) { // the second time from the cache
			want := slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return !present[f] || !topic.Match(f, name) })
			slices.Sort(want)
			if got, _ := x.Match(name); !slices.Equal(got, want) {
				t.Fatalf("round %d, %q: got %q, want %q", round, name, got, want)
			}
		}
	}
	if len(x.branches) > 0 {
		t.Errorf("%d empty branches remain", len(x.branches))
	}
}

func TestCacheIsBounded(t *testing.T) {
	x := New[int]()
	x.Add("#", "#", 1)
	for i := range 1000 {
		x.Match(fmt.Sprintf("%10000d", i))
	}
	if len(x.cache)*10000 > cacheBytes+10000 {
		t.Fatalf("%d long names are cached", len(x.cache))
	}
}
