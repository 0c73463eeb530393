package history

import (
	"cmp"
	"slices"
	"time"
)

// Stretch is a time in one state. Its ends are Unix milliseconds.
type Stretch struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	Label
}

// Timeline is the last span of a device or an uplink, with no hole in it.
type Timeline struct {
	Stretches []Stretch
	Tally
}

// View reads timelines that share one span. It is valid within History.View.
type View struct {
	From, To int64 // Unix milliseconds

	history  *History
	reader   *reader
	observer []step
	sites    map[string]*siteView
}

// View calls f with the span that ends now.
func (h *History) View(span time.Duration, f func(*View) error) error {
	return h.read(func(r *reader) (err error) {
		v := &View{From: r.now - span.Milliseconds(), To: r.now, history: h, reader: r, sites: map[string]*siteView{}}
		v.observer, err = r.observer(v.From)
		if err != nil {
			return err
		}
		return f(v)
	})
}

func (v *View) site(site string) (view *siteView, err error) {
	if v.sites[site] == nil {
		v.sites[site], err = v.reader.site(site, v.observer, v.From, v.To)
	}
	return v.sites[site], err
}

// Timeline returns that of a device or, with no name, of the gateway's uplink.
func (v *View) Timeline(gateway, device string) (Timeline, error) {
	t := track{v.history.siteOf(gateway), deviceTrack, device}
	if device == "" {
		t.kind = uplinkTrack
	}
	site, err := v.site(t.site)
	if err != nil {
		return Timeline{}, err
	}
	own, err := v.reader.steps(t, v.From)
	steps := site.resolve(device, own)
	timeline := Timeline{Tally: site.count(steps).tally()}
	for i, s := range steps {
		stretch := Stretch{s.from, site.end(steps, i), Label{State: s.label.State, Cause: s.label.Cause, Owner: s.label.Owner}}
		if n := len(timeline.Stretches); n > 0 && timeline.Stretches[n-1].Label == stretch.Label {
			timeline.Stretches[n-1].To = stretch.To
		} else {
			timeline.Stretches = append(timeline.Stretches, stretch)
		}
	}
	return timeline, err
}

// Backlog returns the messages that waited at some gateways together, as pairs
// of a time and the count from then on.
func (v *View) Backlog(gateways []string) ([][2]int64, error) {
	var changes [][2]int64
	for _, gateway := range gateways {
		steps, err := v.reader.steps(track{site: v.history.siteOf(gateway), kind: backlogTrack}, v.From)
		if err != nil {
			return nil, err
		}
		var last int64
		for _, s := range steps {
			changes, last = append(changes, [2]int64{max(s.from, v.From), s.label.count - last}), s.label.count
		}
	}
	slices.SortFunc(changes, func(a, b [2]int64) int { return cmp.Compare(a[0], b[0]) })
	curve := [][2]int64{}
	var total int64
	for i, change := range changes {
		total += change[1]
		if i+1 == len(changes) || changes[i+1][0] != change[0] {
			curve = append(curve, [2]int64{change[0], total})
		}
	}
	return curve, nil
}

// Began returns when the record starts, or the zero time.
func (h *History) Began() (began time.Time, err error) {
	err = h.read(func(r *reader) error {
		first, _, err := r.limits()
		began = first.Time
		return err
	})
	return began, err
}
