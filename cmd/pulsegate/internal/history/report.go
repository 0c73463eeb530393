package history

import (
	"cmp"
	"database/sql"
	"math"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// Seconds says whose each second of a span was. They add up to the span.
type Seconds struct {
	Online      int64 `json:"online"`
	Device      int64 `json:"device"`
	Network     int64 `json:"network"`
	Gateway     int64 `json:"gateway"`
	Maintenance int64 `json:"maintenance"`
	Left        int64 `json:"left"`
	Unknown     int64 `json:"unknown"`
}

// Lost is the time that counts against availability.
func (s Seconds) Lost() int64 { return s.Device + s.Network + s.Gateway }

// Tally sums up a span.
type Tally struct {
	// Availability is the time online over that time and the time lost, from 0
	// to 1. It is nil if there was neither.
	Availability *float64 `json:"availability"`
	Outages      int      `json:"outages"` // of the device or the network
	Seconds      Seconds  `json:"seconds"`
}

// DeviceReport is the availability of one device.
type DeviceReport struct {
	Gateway string `json:"gateway"`
	Device  string `json:"device"`
	Tally
}

// SiteReport is that of a site's devices together, and of its uplink.
type SiteReport struct {
	Gateway string `json:"gateway"`
	Devices int    `json:"devices"`
	Tally
	Uplink Tally `json:"uplink"`
}

// Report is availability over a span. Its lists have the most time lost first.
type Report struct {
	From  report.Time `json:"from"`
	To    report.Time `json:"to"`
	Began report.Time `json:"began"`        // when the record starts
	Cut   report.Time `json:"cut,omitzero"` // some of the span up to here was dropped for room
	Fleet bool        `json:"fleet"`

	Total   Tally          `json:"total"`
	Sites   []SiteReport   `json:"sites"`
	Devices []DeviceReport `json:"devices"`
}

// count is a Tally in the making, in milliseconds.
type count struct {
	ms      [owners]int64
	outages int
}

func (v *siteView) count(steps []step) (c count) {
	down := false
	for i, s := range steps {
		owner := s.label.Owner
		if s.label.uncounted {
			owner = Unknown
		}
		c.ms[owner] += v.end(steps, i) - s.from
		if owner == Gateway || owner == Maintenance || owner == Unknown && s.label.State != Unobserved {
			continue // it hides whatever was so, and does not split one outage into two
		}
		if owner.Lost() && !down {
			c.outages++
		}
		down = owner.Lost()
	}
	return c
}

func (c *count) add(other count) {
	for owner, ms := range other.ms {
		c.ms[owner] += ms
	}
	c.outages += other.outages
}

// known reports whether anything is known of the span.
func (c count) known() bool { return slices.Max(c.ms[:Unknown]) > 0 }

func (c count) tally() Tally {
	var s [owners]int64
	var ms, rounded int64
	for owner := range s {
		s[owner] = (c.ms[owner] + 500) / 1000
		ms, rounded = ms+c.ms[owner], rounded+s[owner]
	}
	s[slices.Index(c.ms[:], slices.Max(c.ms[:]))] += (ms+500)/1000 - rounded
	t := Tally{Outages: c.outages, Seconds: Seconds{s[Online], s[Device], s[Network], s[Gateway], s[Maintenance], s[Left], s[Unknown]}}
	if judged := c.ms[Online] + c.ms[Device] + c.ms[Network] + c.ms[Gateway]; judged > 0 {
		// Rounded down, so that only a span with no loss reads 1.
		t.Availability = new(math.Floor(1e6*(float64(c.ms[Online])/float64(judged))) / 1e6)
	}
	return t
}

// Report works out the availability of each device and site that q chooses.
func (h *History) Report(q Query) (Report, error) {
	result := Report{Fleet: h.Fleet(), Sites: []SiteReport{}, Devices: []DeviceReport{}}
	err := h.read(func(r *reader) error {
		from, to, err := q.span(r.now)
		if err != nil {
			return err
		}
		result.From, result.To = report.UnixMilli(from), report.UnixMilli(to)
		result.Began, result.Cut, err = r.limits()
		if err != nil {
			return err
		}
		if result.Cut.Before(result.From.Time) {
			result.Cut = report.Time{}
		}
		return r.report(&result, q)
	})
	slices.SortStableFunc(result.Devices, func(a, b DeviceReport) int { return cmp.Compare(b.Seconds.Lost(), a.Seconds.Lost()) })
	slices.SortStableFunc(result.Sites, func(a, b SiteReport) int {
		return cmp.Or(cmp.Compare(b.Seconds.Lost(), a.Seconds.Lost()), cmp.Compare(b.Uplink.Seconds.Lost(), a.Uplink.Seconds.Lost()))
	})
	return result, err
}

// limits returns when the record starts, and up to when its tracks were thinned.
func (r *reader) limits() (began, cut report.Time, err error) {
	var first, thinned moment
	const query = "SELECT coalesce((SELECT min(start) FROM tracks WHERE site = '' AND kind = ? AND device = ''), 0), tracks_cut FROM about"
	err = r.file.row(query, presenceTrack).Scan(&first, &thinned)
	return r.time(first), r.time(thinned), err
}

func (r *reader) report(result *Report, q Query) error {
	from, to := result.From.UnixMilli(), result.To.UnixMilli()
	observer, err := r.observer(from)
	if err != nil {
		return err
	}
	sites := []string{""}
	if result.Fleet {
		sites, err = r.file.sites()
		if err != nil {
			return err
		}
	}
	var total count
	for _, site := range sites {
		row := SiteReport{Gateway: cmp.Or(site, r.gateway)}
		if !matches(q.Gateways, row.Gateway) {
			continue
		}
		view, err := r.site(site, observer, from, to)
		if err != nil {
			return err
		}
		uplink, err := r.steps(track{site: site, kind: uplinkTrack}, from)
		if err != nil {
			return err
		}
		var sum count
		err = r.eachDevice(site, q.Devices, from, to, func(device string, own []step) {
			c := view.count(view.resolve(device, own))
			if c.known() || own[len(own)-1].label.State != forgotten {
				result.Devices = append(result.Devices, DeviceReport{row.Gateway, device, c.tally()})
				row.Devices++
				sum.add(c)
			}
		})
		if err != nil {
			return err
		}
		link := view.count(view.resolve("", uplink))
		if row.Devices > 0 || q.Devices == "" && link.known() {
			row.Tally, row.Uplink = sum.tally(), link.tally()
			result.Sites = append(result.Sites, row)
			total.add(sum)
		}
	}
	result.Total = total.tally()
	return nil
}

// sites lists a monitor's gateways, with one seek for each.
func (f *file) sites() (sites []string, err error) {
	for last := ""; ; sites = append(sites, last) {
		var next sql.NullString
		err := f.each(func(row *sql.Rows) error { return row.Scan(&next) }, "SELECT min(site) FROM tracks WHERE site > ?", last)
		if err != nil || !next.Valid {
			return sites, err
		}
		last = next.String
	}
}

// eachDevice passes the steps of each of a site's devices that reach into a span, in order of name.
func (r *reader) eachDevice(site, pattern string, from, to int64, f func(device string, own []step)) error {
	var current string
	var points []point
	var steps []step
	finish := func() {
		if len(points) > 0 {
			steps = r.date(steps[:0], points)
			f(current, steps)
		}
		points = points[:0]
	}
	err := r.file.each(func(row *sql.Rows) (err error) {
		var device string
		var start moment
		var encoded sql.RawBytes
		if err := row.Scan(&device, &start, &encoded); err != nil {
			return err
		}
		if device != current {
			finish()
			current = device
		}
		if matches(pattern, device) {
			points, err = appendPoints(points, start, encoded)
		}
		return err
	}, "SELECT device, start, points FROM tracks WHERE site = ? AND kind = ? AND until > ? AND +start <= ? ORDER BY device, start",
		site, deviceTrack, r.moment(from), r.moment(to))
	finish()
	return err
}
