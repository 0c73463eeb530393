package command

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func TestHistoryTellsReplaysFromNews(t *testing.T) {
	h := newHistory()
	topic, open, closed := digestOf("t", nil), digestOf("t", []byte("OPEN")), digestOf("t", []byte("CLOSED"))
	replay := func(message digest, want novelty) {
		t.Helper()
		if got := h.isRetained(topic, message); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
	replay(closed, fresh)
	h.mayBeRetained(open, false)
	replay(closed, repeated) // so the live one was not retained
	h.unconfirmed.removeThrough(h.count)
	replay(open, fresh)
	h.mayBeRetained(closed, false)
	replay(closed, confirmed)
	replay(closed, repeated)

	h.cleared(topic, false)
	replay(closed, confirmed) // the empty message was not retained
	h.cleared(topic, true)
	replay(closed, fresh)

	h.mayBeRetained(open, true)
	replay(open, repeated) // our own, whose PUBACK was lost
}

func TestTableKeepsItsNewestRowsAndReadsThemBack(t *testing.T) {
	var writes []write
	var written, read table
	written.init("p/", 10, &writes)
	for i := range uint64(1000) {
		written.put(digest{byte(i % 3 * i)}, row{number: i + 1, own: i%2 == 0, message: digest{byte(i % 5)}})
	}
	disk := map[string][]byte{}
	for _, w := range writes {
		disk[w.key] = w.value
	}
	read.init("p/", 10, &writes)
	for key, value := range disk {
		read.load(key, value)
	}
	if len(read.rows) != 10 || !maps.Equal(read.rows, written.rows) || read.rows[digest{}].number != 1000 || written.order.Len() > 100 {
		t.Errorf("wrote %v, with %d places, and read %v", written.rows, written.order.Len(), read.rows)
	}
}

func TestEchoIsAwaitedOnceAndOnlyForATimeConnected(t *testing.T) {
	now, d := time.Now(), digest{1}
	before, after := echoes{awaited: map[digest]echo{}}, echoes{awaited: map[digest]echo{}}
	for range 3 {
		before.expect(d, now)
	}
	after.decode(before.encode(), now)
	now = now.Add(time.Hour)
	after.resume(now)
	got := []bool{after.take(d, now), after.take(d, now), after.take(d, now.Add(2*echoTimeout)), after.take(d, now)}
	if !slices.Equal(got, []bool{true, true, false, false}) {
		t.Errorf("got %v", got)
	}
}
