package record

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

type writer []byte

func (w *writer) number(n int64) { *w = binary.AppendVarint(*w, n) }

func (w *writer) text(s string) {
	w.number(int64(len(s)))
	*w = append(*w, s...)
}

// stamp writes s as its distance from a stamp that is probably near it.
func (w *writer) stamp(s, near clock.Stamp) {
	w.number(int64(s.Boot - near.Boot))
	w.number(int64(s.At - near.At))
}

func (w *writer) address(a netip.Addr) {
	data, _ := a.MarshalBinary() // it cannot fail
	w.text(string(data))
}

func (w *writer) entry(e verdict.Entry) {
	w.number(int64(e.Status))
	w.stamp(e.Decided, clock.Stamp{})
	w.stamp(e.Since, e.Decided)
	w.stamp(e.Seen, e.Decided)
	w.number(e.Period.Milliseconds())
	facts := slices.Clip(e.Facts)
	if e.Via != "" {
		facts = append(facts, evidence.ViaLabel.About(e.Via))
	}
	if e.Incident != "" {
		facts = append(facts, evidence.IncidentLabel.About(e.Incident))
	}
	w.number(int64(len(facts)))
	for _, f := range facts {
		w.number(int64(f.Phrase))
		w.number(f.Figures[0])
		w.number(f.Figures[1])
		w.text(f.Text)
	}
}

// reader undoes writer. After a fault it is empty, and gives zeros.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) fail() int64 {
	r.rest, r.bad = nil, true
	return 0
}

func (r *reader) number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		return r.fail()
	}
	r.rest = r.rest[size:]
	return n
}

// below reads a number from zero up to, but not including, limit.
func (r *reader) below(limit int64) int64 {
	n := r.number()
	if n < 0 || n >= limit {
		return r.fail()
	}
	return n
}

func (r *reader) duration() time.Duration {
	return time.Duration(r.below(4*habit.LongestGap.Milliseconds())) * time.Millisecond
}

func (r *reader) address() (a netip.Addr) {
	if a.UnmarshalBinary([]byte(r.text())) != nil {
		r.fail()
	}
	return a
}

func (r *reader) text() string {
	n := r.number()
	if n < 0 || n > int64(len(r.rest)) {
		n = r.fail()
	}
	s := string(r.rest[:n])
	r.rest = r.rest[n:]
	return s
}

func (r *reader) stamp(near clock.Stamp) clock.Stamp {
	return clock.Stamp{Boot: near.Boot + clock.BootID(r.number()), At: near.At + clock.Instant(r.number())}
}

func (r *reader) entry() verdict.Entry {
	e := verdict.Entry{Status: verdict.Status(r.below(int64(verdict.Statuses))), Decided: r.stamp(clock.Stamp{})}
	e.Since, e.Seen, e.Period = r.stamp(e.Decided), r.stamp(e.Decided), r.duration()
	for range r.below(int64(evidence.Phrases)) {
		f := evidence.Fact{Phrase: evidence.Phrase(r.below(int64(evidence.Phrases))), Figures: [2]int64{r.number(), r.number()}, Text: r.text()}
		switch f.Phrase {
		case evidence.ViaLabel:
			e.Via = f.Text
		case evidence.IncidentLabel:
			e.Incident = f.Text
		default:
			e.Facts = append(e.Facts, f)
		}
	}
	return e
}
