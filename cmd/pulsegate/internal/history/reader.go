package history

import (
	"cmp"
	"math"
	"slices"
)

// reader is one look at the history. Its times are Unix milliseconds.
type reader struct {
	calendar
	file     *file
	silences []silence
	gateway  string // the owner's id, if it is a gateway
	now      int64
	end      []step // where the record stops short of now, if it does
}

// step is a point that has been dated.
type step struct {
	from  int64
	label *Label
}

// date appends points to steps, and keeps them in order whatever the clocks did.
func (r *reader) date(steps []step, points []point) []step {
	last := int64(math.MinInt64)
	for _, p := range points {
		last = max(last, r.wall(p.at))
		steps = append(steps, step{last, p.label})
	}
	return steps
}

func (r *reader) steps(t track, from int64) ([]step, error) {
	points, _, err := r.file.points(t, r.moment(from))
	return r.date(nil, points), err
}

// combine appends the steps of a and b, as pick joins them, between from and to.
// The first is at from, and neighbours differ.
func combine(steps, a, b []step, from, to int64, pick func(a, b *Label) *Label) []step {
	var last *Label
	inA, inB := noRecord, noRecord
	for at := from; at < to; {
		for ; len(a) > 0 && a[0].from <= at; a = a[1:] {
			inA = a[0].label
		}
		for ; len(b) > 0 && b[0].from <= at; b = b[1:] {
			inB = b[0].label
		}
		label := pick(inA, inB)
		if last == nil || label.Owner != last.Owner || *label != *last {
			steps, last = append(steps, step{at, label}), label
		}
		at = to
		if len(a) > 0 {
			at = min(at, a[0].from)
		}
		if len(b) > 0 {
			at = min(at, b[0].from)
		}
	}
	return steps
}

// siteView works out what each second was for the devices of one site.
type siteView struct {
	from, to int64
	presence []step
	silences []silenceSpan
	scratch  [3][]step
}

type silenceSpan struct {
	*silence
	from, to int64
}

// observer returns when the history's owner was at its work.
func (r *reader) observer(from int64) ([]step, error) {
	steps, err := r.steps(track{kind: presenceTrack}, from)
	for _, end := range r.end {
		steps = append(slices.DeleteFunc(steps, func(s step) bool { return s.from > end.from }), end)
	}
	return steps, err
}

func (r *reader) site(site string, observer []step, from, to int64) (*siteView, error) {
	v := &siteView{from: from, to: to, presence: observer}
	for i := range r.silences {
		s := &r.silences[i]
		if span := (silenceSpan{s, r.wall(s.from), r.wall(s.to)}); span.to > from && span.from < to && s.atSite(site) {
			v.silences = append(v.silences, span)
		}
	}
	slices.SortFunc(v.silences, func(a, b silenceSpan) int { return cmp.Compare(a.from, b.from) })
	if site == "" {
		return v, nil
	}
	own, err := r.steps(track{site: site, kind: presenceTrack}, from)
	v.presence = combine(nil, own, observer, from, to, seenBy)
	return v, err
}

var inSilence = &Label{Owner: Maintenance}

// resolve returns the steps of a device, or with no name of the uplink, as they
// are shown and counted. They are valid until the next call.
func (v *siteView) resolve(device string, own []step) []step {
	v.scratch[0] = combine(v.scratch[0][:0], own, v.presence, v.from, v.to, masked)
	silenced := v.scratch[1][:0]
	for _, s := range v.silences {
		switch n := len(silenced); {
		case !s.covers(device):
		case n > 0 && s.from <= silenced[n-1].from:
			silenced[n-1].from = max(silenced[n-1].from, s.to)
		default:
			silenced = append(silenced, step{s.from, inSilence}, step{s.to, noRecord})
		}
	}
	v.scratch[1] = silenced
	if len(silenced) == 0 {
		return v.scratch[0]
	}
	v.scratch[2] = combine(v.scratch[2][:0], v.scratch[0], silenced, v.from, v.to, excused)
	return v.scratch[2]
}

// end returns when steps[i] ends.
func (v *siteView) end(steps []step, i int) int64 {
	if i+1 < len(steps) {
		return steps[i+1].from
	}
	return v.to
}
