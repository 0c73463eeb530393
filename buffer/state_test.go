package buffer

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

func TestScanGivesOneTableInKeyOrder(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	want := []string{"", "\x00", "\x00\x00", "\xff"}
	for i := range 200 {
		want = append(want, fmt.Sprint("k\x00", i))
	}
	b.edit(func(c *Change) {
		for _, key := range want {
			c.Put(Queues, key, []byte(key))
		}
		c.Put(Sessions, "before", nil)
		c.Put(Retained, "", nil)
	})
	b.restart()
	var got []string
	must(t, b.Scan(Queues, func(key string, value []byte) error {
		if got = append(got, key); string(value) != key {
			t.Errorf("%q = %q", key, value)
		}
		return nil
	}))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestWritesThatChangeNothingCostNothing(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.edit(func(c *Change) { c.Put(Meta, "same", []byte("v")) })
	must(t, b.sync())
	before := b.Stats().Commits
	b.edit(func(c *Change) {
		c.Put(Meta, "same", []byte("v"))
		c.Put(Queues, "a", []byte("v"))
		c.PutNew(Queues, "b", []byte("v"))
		c.Delete(Queues, "a")
		c.Delete(Queues, "b")
	})
	must(t, b.sync())
	if commits := b.Stats().Commits - before; commits != 0 {
		t.Errorf("%d commits", commits)
	}
}

func TestLazyWriteWaitsMinutes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		before := b.Stats().Commits
		for i := range 299 {
			b.edit(func(c *Change) { c.PutLazy(Roster, "k", fmt.Append(nil, i)) })
			pass(time.Second)
		}
		pass(time.Hour)
		if commits, got := b.Stats().Commits-before, b.table(Roster); commits != 1 || got["k"] != "298" {
			t.Errorf("%d commits gave %v", commits, got)
		}
		b.edit(func(c *Change) {
			c.PutLazy(Roster, "k", []byte("overtaken"))
			c.Delete(Roster, "k")
			c.PutLazy(Roster, "at close", []byte("v"))
		})
		b.restart()
		if got := b.table(Roster); !maps.Equal(got, map[string]string{"at close": "v"}) {
			t.Errorf("got %v", got)
		}
	})
}
