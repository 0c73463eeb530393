package record

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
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

// reader undoes writer.
type reader struct{ field.Reader }

func newReader(value []byte) *reader { return &reader{field.Reader{Rest: value}} }

func (r *reader) text() string { return string(r.Take(uint64(r.Varint()))) }

// below reads a number from zero up to, but not including, limit.
func (r *reader) below(limit int64) int64 {
	n := r.Varint()
	if n < 0 || n >= limit {
		r.Fail()
		return 0
	}
	return n
}

func (r *reader) duration() time.Duration {
	return time.Duration(r.below(4*habit.LongestGap.Milliseconds())) * time.Millisecond
}

func (r *reader) address() (a netip.Addr) {
	if a.UnmarshalBinary([]byte(r.text())) != nil {
		r.Fail()
	}
	return a
}

func (r *reader) stamp(near clock.Stamp) clock.Stamp {
	return clock.Stamp{Boot: near.Boot + clock.BootID(r.Varint()), At: near.At + clock.Instant(r.Varint())}
}

func (r *reader) entry() verdict.Entry {
	e := verdict.Entry{Status: verdict.Status(r.below(int64(verdict.Statuses))), Decided: r.stamp(clock.Stamp{})}
	e.Since, e.Seen, e.Period = r.stamp(e.Decided), r.stamp(e.Decided), r.duration()
	for range r.below(int64(evidence.Phrases)) {
		f := evidence.Fact{Phrase: evidence.Phrase(r.below(int64(evidence.Phrases))), Figures: [2]int64{r.Varint(), r.Varint()}, Text: r.text()}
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
