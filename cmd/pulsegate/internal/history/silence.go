package history

import (
	"cmp"
	"database/sql"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// So many are remembered of each site.
const maxSilencesKept = 2000

type silence struct {
	site     string // where it was made; empty for the history's owner
	id       string
	gateways string // a pattern, if a monitor made it
	devices  string // a pattern
	from, to moment
	reason   string
}

func (s silence) save(f *file) error {
	return f.exec("REPLACE INTO silences VALUES (?, ?, ?, ?, ?, ?, ?)", s.site, s.id, s.gateways, s.devices, s.from, s.to, s.reason)
}

func (s *silence) atSite(site string) bool {
	return s.site == site || s.site == "" && matches(s.gateways, site)
}

// covers takes the empty name for the site itself, which only report.WholeSite matches.
func (s *silence) covers(device string) bool {
	if device == "" {
		return s.devices == report.WholeSite
	}
	return matches(s.devices, device)
}

// silences are all that the file holds, in the order of their starts.
type silences struct {
	mu   sync.Mutex
	list []silence // replaced, and never changed
}

func (s *silences) load(f *file) error {
	s.list = nil
	return f.each(func(row *sql.Rows) error {
		var stored silence
		err := row.Scan(&stored.site, &stored.id, &stored.gateways, &stored.devices, &stored.from, &stored.to, &stored.reason)
		s.list = append(s.list, stored)
		return err
	}, "SELECT site, id, gateways, devices, start, until, reason FROM silences ORDER BY start")
}

func (s *silences) all() []silence {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.list
}

// keepSilence adds a silence, or brings its end forward. So an old word on it
// that comes late cannot revive it.
func (h *History) keepSilence(s silence) {
	c := h.boots.calendar()
	h.silences.mu.Lock()
	defer h.silences.mu.Unlock()
	list := h.silences.list
	known := slices.IndexFunc(list, func(old silence) bool { return old.site == s.site && old.id == s.id })
	if s.devices == "" || known >= 0 && c.wall(list[known].to) <= c.wall(s.to) {
		return
	}
	list = slices.Clone(list)
	if known >= 0 {
		list[known].from, list[known].to = min(list[known].from, h.boots.now()), s.to
		s = list[known]
	} else {
		list = append(list, s)
	}
	slices.SortStableFunc(list, func(a, b silence) int { return cmp.Compare(a.from, b.from) })
	h.queue.add(true, s.save)

	// One for each 2 KiB, so that they never crowd out the rest.
	room := int(min(h.maxSize.Load()>>11, maxSilencesKept))
	oldest, kept := -1, 0
	for i, other := range list {
		if other.site == s.site {
			kept++
			if oldest < 0 || c.wall(other.to) < c.wall(list[oldest].to) {
				oldest = i
			}
		}
	}
	if gone := list[oldest]; kept > room {
		list = slices.Delete(list, oldest, oldest+1)
		h.queue.add(false, func(f *file) error {
			return f.exec("DELETE FROM silences WHERE site = ? AND id = ?", gone.site, gone.id)
		})
	}
	h.silences.list = list
}

// StoodStill says that d has passed and a monitor's time has not. Silences run out all the same.
func (h *History) StoodStill(d time.Duration) { h.shorten(h.Silences().list, d) }

// SetBack says that a time service has taken d off a monitor's time. The
// gateways' silences have the true dates already.
func (h *History) SetBack(d time.Duration) { h.shorten(h.Silences().own(), d) }

func (h *History) shorten(silences []silence, by time.Duration) {
	for _, s := range silences {
		s.to = max(s.to-moment(by.Milliseconds()), h.boots.now())
		h.keepSilence(s)
	}
}

// A status can be put together just before a silence begins, and be dated after.
const statusAssembly = 5 * time.Second

// Silences records those that a gateway's status of some time lists, and ends
// those that it leaves out. The events that told of them may have been missed.
func (r Recorder[T]) Silences(listed []report.Silence, at report.Time) {
	for _, s := range listed {
		r.history.keepSilence(silence{site: r.site, id: s.ID, devices: s.Pattern, from: dated(s.From), to: dated(s.To), reason: s.Reason})
	}
	if len(listed) >= report.MaxSilences {
		return // the list may be cut short
	}
	for _, s := range r.history.silences.all() {
		begun := s.site == r.site && s.from <= dated(report.Time{Time: at.Add(-statusAssembly)})
		if begun && s.to > dated(at) && !slices.ContainsFunc(listed, func(l report.Silence) bool { return l.ID == s.id }) {
			s.to = dated(at)
			r.history.keepSilence(s)
		}
	}
}

// Silences are those that were in force at one time.
type Silences struct {
	list     []silence
	calendar calendar
	history  *History
}

// Silences returns those in force now.
func (h *History) Silences() Silences {
	s := Silences{calendar: h.boots.calendar(), history: h}
	now := s.calendar.wall(h.boots.now())
	for _, one := range h.silences.all() {
		if now < s.calendar.wall(one.to) {
			s.list = append(s.list, one)
		}
	}
	return s
}

// Cover reports whether a device is silenced or, with no device, the whole site.
func (s Silences) Cover(gateway, device string) bool {
	site := s.history.siteOf(gateway)
	for i := range s.list {
		if s.list[i].atSite(site) && s.list[i].covers(device) {
			return true
		}
	}
	return false
}

// CoverVerdict is Cover for the device that v is about. Work on a hub or on named
// equipment takes down all that is behind it. Any other via is an address or an
// interface, which a pattern of names matches only by chance.
func (s Silences) CoverVerdict(v Verdict) bool {
	named := v.Via != "" && (v.Cause == report.HubDown || v.Cause == report.EquipmentDown)
	return s.Cover(v.Gateway, v.Device) || named && s.Cover(v.Gateway, v.Via)
}

// At lists the silences that bear on a gateway or, with no name, on any.
func (s Silences) At(gateway string) []report.Silence {
	shown := []report.Silence{}
	for _, one := range s.list {
		if gateway == "" || one.atSite(s.history.siteOf(gateway)) {
			shown = append(shown, s.show(one))
		}
	}
	return shown
}

func (s Silences) show(one silence) report.Silence {
	return report.Silence{
		ID: one.id, Gateway: cmp.Or(one.site, one.gateways, s.history.options.Gateway), Pattern: one.devices,
		From: s.calendar.time(one.from), To: s.calendar.time(one.to), Reason: one.reason,
	}
}
