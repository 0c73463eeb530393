package retained

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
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

func newStore() *Store {
	return New(journal.New(nil), &deadline.Schedule{Clock: clock.New(clocktest.Boot(1, time.Now()))})
}

func (s *Store) set(t *testing.T, name, payload string) {
	plan, err := s.Plan(new(buffer.Change), &message.Message{Topic: name, Payload: []byte(payload)}, nil)
	if err != nil {
		t.Fatal(err)
	}
	s.Apply(plan)
}

func topicsOf(f *Selection) (names []string) {
	for m := f.Next(); m != nil; m = f.Next() {
		names = append(names, m.Topic)
	}
	return names
}

func TestSelectAgreesWithTheSpecificationAndKeepsTheOrder(t *testing.T) {
	s := newStore()
	names := slices.DeleteFunc(every("b", "a", "a!", "", "$SYS"), func(name string) bool { return topic.CheckName(name) != nil })
	for _, name := range names {
		s.set(t, name, "x")
	}
	for _, filter := range every("a", "", "$SYS", "+", "#") {
		if topic.CheckFilter(filter) != nil {
			continue
		}
		want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !topic.Match(filter, name) })
		if got := topicsOf(s.Select(filter, s.Version(), len(names))); !slices.Equal(got, want) {
			t.Fatalf("%q: got %q, want %q", filter, got, want)
		}
	}
	if s.Select("#", s.Version(), 10) != nil {
		t.Error("a search went past its limit")
	}
}

func TestSelectionLeavesOutWhatHasChangedSince(t *testing.T) {
	s := newStore()
	for _, name := range []string{"replaced", "cleared", "kept"} {
		s.set(t, name, "x")
	}
	version := s.Version()
	early := s.Select("#", version, 10)
	s.set(t, "replaced", "y")
	s.set(t, "cleared", "")
	s.set(t, "new", "x")
	for _, f := range []*Selection{early, s.Select("#", version, 10)} {
		if got := topicsOf(f); !slices.Equal(got, []string{"kept"}) {
			t.Errorf("got %q", got)
		}
	}
}
