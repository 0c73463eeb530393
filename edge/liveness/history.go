package liveness

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// historyLength is how many verdicts are kept for a device. The upstream has them all.
const historyLength = 10

// entry is one verdict.
type entry struct {
	status               status
	since, decided, seen clock.Stamp
	period               time.Duration
	via, incident        string
	facts                []fact
}

func (e entry) verdict(device string) report.Verdict[clock.Stamp] {
	return report.Verdict[clock.Stamp]{
		Device: device, State: e.status.state(), Cause: meanings[e.status].cause,
		Since: e.since, Decided: e.decided, LastSeen: e.seen, Evidence: inSentences(e.facts), PeriodMS: e.period.Milliseconds(),
		Via: e.via, Incident: e.incident,
	}
}

// history is a device's last verdicts, newest first, in their stored form: a
// tenth of the memory that the sentences would take.
type history []byte

// with returns h with e in front. It leaves h as it is.
func (h history) with(e entry) history {
	var w writer
	w.entry(e)
	r := reader{rest: h}
	for n := 1; n < historyLength && len(r.rest) > 0; n++ {
		r.entry()
	}
	return slices.Concat(history(w), h[:len(h)-len(r.rest)])
}

// latest returns the newest entry of a history that has one.
func (h history) latest() entry {
	r := reader{rest: h}
	return r.entry()
}

// entries returns all of h, and whether it was well formed.
func (h history) entries() (all []entry, ok bool) {
	r := reader{rest: h}
	for len(r.rest) > 0 {
		all = append(all, r.entry())
	}
	return all, !r.bad
}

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

func (w *writer) entry(e entry) {
	w.number(int64(e.status))
	w.stamp(e.decided, clock.Stamp{})
	w.stamp(e.since, e.decided)
	w.stamp(e.seen, e.decided)
	w.number(e.period.Milliseconds())
	facts := slices.Clip(e.facts)
	if e.via != "" {
		facts = append(facts, labelVia.about(e.via))
	}
	if e.incident != "" {
		facts = append(facts, labelIncident.about(e.incident))
	}
	w.number(int64(len(facts)))
	for _, f := range facts {
		w.number(int64(f.phrase))
		w.number(f.figures[0])
		w.number(f.figures[1])
		w.text(f.text)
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

func (r *reader) entry() entry {
	e := entry{status: status(r.below(int64(len(meanings)))), decided: r.stamp(clock.Stamp{})}
	e.since, e.seen, e.period = r.stamp(e.decided), r.stamp(e.decided), r.duration()
	for range r.below(int64(len(sentences))) {
		switch f := (fact{phrase(r.below(int64(len(sentences)))), [2]int64{r.number(), r.number()}, r.text()}); f.phrase {
		case labelVia:
			e.via = f.text
		case labelIncident:
			e.incident = f.text
		default:
			e.facts = append(e.facts, f)
		}
	}
	return e
}
