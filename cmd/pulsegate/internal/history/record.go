package history

import (
	"encoding/json"
	"hash/fnv"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Recorder adds to the history of one site. A gateway records in stamps, and a
// monitor in dates.
type Recorder[T report.Moment] struct {
	history *History
	site    string
	moment  func(T) moment
	time    func(moment) T
}

// Own returns the recorder of a gateway's own history.
func (h *History) Own() Recorder[clock.Stamp] {
	return Recorder[clock.Stamp]{h, "", h.boots.stamped, h.boots.stamp}
}

// Site returns a monitor's recorder for one gateway or, with no name, for itself.
func (h *History) Site(gateway string) Recorder[report.Time] {
	return Recorder[report.Time]{h, gateway, dated, calendar{}.time}
}

// Observing says that the history's owner is at its work from now on.
func (h *History) Observing() {
	h.set(track{kind: presenceTrack}, h.boots.now(), newLabel(Running, ""))
}

// Stopping says that the gateway serves its devices no longer.
func (h *History) Stopping() {
	h.set(track{kind: presenceTrack}, h.boots.now(), newLabel(Off, string(report.GatewayStopped)))
}

// CutOff says that a monitor has heard nothing since a time.
func (h *History) CutOff(since time.Time) {
	h.set(track{kind: presenceTrack}, dated(report.Time{Time: since}), newLabel(Unobserved, monitorCutOff))
}

// Missed says that a monitor was frozen, or that its clock jumped, from a time until now.
func (h *History) Missed(from time.Time) {
	h.paint(track{kind: presenceTrack}, dated(report.Time{Time: from}), h.boots.now(), func(*Label) *Label { return h.absence() })
}

// Verdict records a device's new verdict.
func (r Recorder[T]) Verdict(v report.Verdict[T]) {
	r.log(v.Device, r.moment(v.Decided), v)
	r.State(v)
}

// State records a device's present state, when that is not news for the log.
func (r Recorder[T]) State(v report.Verdict[T]) {
	r.history.decide(track{r.site, deviceTrack, v.Device}, newLabel(v.State, string(v.Cause)), r.moment(v.Since), r.moment(v.Decided))
}

// Superseded records a verdict that came after a later one.
func (r Recorder[T]) Superseded(v report.Verdict[T]) {
	r.log(v.Device, r.moment(v.Decided), v)
	p := point{r.moment(v.Since), newLabel(v.State, string(v.Cause))}
	r.history.queue.add(true, func(f *file) error {
		return f.edit(track{r.site, deviceTrack, v.Device}, p.at, func(points []point) []point {
			if len(points) == 0 || p.at >= points[len(points)-1].at {
				return points // the present stands, whatever the clocks say
			}
			return inserted(points, p)
		})
	})
}

// Forget ends a device's track. Its past stays.
func (r Recorder[T]) Forget(device string) {
	now := r.history.boots.now()
	r.history.queue.add(true, func(f *file) error {
		return f.edit(track{r.site, deviceTrack, device}, now, func(points []point) []point {
			if len(points) == 0 {
				return nil
			}
			return continued(points, newLabel(forgotten, ""), now, now, now)
		})
	})
}

// Retire ends the tracks of a gateway that a monitor has been told to forget.
func (r Recorder[T]) Retire() {
	for _, kind := range []trackKind{presenceTrack, uplinkTrack, backlogTrack} {
		r.history.set(track{site: r.site, kind: kind}, r.history.boots.now(), newLabel(forgotten, ""))
	}
}

// Presence records how the gateway looks to a monitor: Running, or Away.
func (r Recorder[T]) Presence(since T, state report.State, cause string) {
	r.history.set(track{site: r.site, kind: presenceTrack}, r.moment(since), newLabel(state, cause))
}

// HasPresence reports whether Presence was ever recorded for the site.
func (r Recorder[T]) HasPresence() (found bool, err error) {
	err = r.history.read(func(past *reader) error {
		return past.file.row("SELECT EXISTS (SELECT * FROM tracks WHERE site = ? AND kind = ?)", r.site, presenceTrack).Scan(&found)
	})
	return found, err
}

// Uplink records the state of the uplink: Up, Down, NotSet or Unobserved.
func (r Recorder[T]) Uplink(since T, state report.State, cause string) {
	r.history.set(track{site: r.site, kind: uplinkTrack}, r.moment(since), newLabel(state, cause))
}

// Backlog records how many messages wait, if that would show in a chart. It
// causes no write of its own.
func (r Recorder[T]) Backlog(at T, messages int64) {
	since, now := r.moment(at), r.history.boots.now()
	r.history.queue.add(false, func(f *file) error {
		return f.edit(track{site: r.site, kind: backlogTrack}, now, func(points []point) []point {
			if len(points) > 0 && !BacklogDiffers(points[len(points)-1].label.count, messages) {
				return points
			}
			return continued(points, &Label{Owner: Unknown, count: max(messages, 0)}, since, now, now)
		})
	})
}

// BacklogDiffers reports whether a backlog has changed by enough to be recorded: an eighth.
func BacklogDiffers(recorded, messages int64) bool {
	return max(messages-recorded, recorded-messages) > recorded/8
}

const (
	// A gateway's status reaches a monitor this soon after its uplink is up.
	statusDelay = moment(10 * time.Second / time.Millisecond)
	// An event from an unset clock that claims to be longer is taken to be misdated.
	longestUncertain = moment(7 * 24 * time.Hour / time.Millisecond)
)

// Event records e, and what it says about the past.
func (r Recorder[T]) Event(e report.Event[T]) {
	from, to := r.moment(e.From), r.moment(e.To)
	r.log(eventSubject(e.Type), r.moment(e.Time), e)
	// The ends of an event from an unset clock may lie in different boots, and any distance apart.
	misdated := e.TimeUncertain && to-from > longestUncertain
	switch e.Type {
	case report.UplinkOutage:
		if !misdated {
			r.relabel(uplinkTrack, from, to, "", newLabel(Down, e.Cause))
			r.correct(presenceTrack, from, to, Away, newLabel(Running, ""))
			r.correct(uplinkTrack, to, to, Down, newLabel(Up, ""))
		}
	case report.Restart, report.Stall:
		if e.Type == report.Restart && r.site == "" {
			from = r.history.previous // where the record stopped, or nowhere if it is new
		}
		if !e.TimeUncertain {
			r.relabel(presenceTrack, from, to, "", newLabel(Off, e.Cause))
		} else if !misdated {
			r.relabel(presenceTrack, from, to, Away, newLabel(Off, e.Cause))
		}
		r.correct(presenceTrack, to, to, Away, newLabel(Running, ""))
		if e.Type == report.Restart {
			r.correct(uplinkTrack, to, to, Down, noRecord) // if it was down, its own event follows
		}
	case report.Silenced:
		s := silence{site: r.site, id: e.Silence, devices: e.Device, from: from, to: to, reason: e.Reason}
		if r.site == "" && r.history.Fleet() {
			s.gateways = e.Gateway
		}
		r.history.keepSilence(s)
	}
}

// relabel gives a label to the time between from and to that has the state was or, with none, to all of it.
func (r Recorder[T]) relabel(kind trackKind, from, to moment, was report.State, label *Label) {
	r.history.paint(track{site: r.site, kind: kind}, from, to, func(old *Label) *Label {
		if was == "" || old.State == was {
			return label
		}
		return old
	})
}

// correct replaces what a monitor assumed while a gateway was away. A gateway
// that tells of that time has by then sent every verdict from it.
func (r Recorder[T]) correct(kind trackKind, from, to moment, assumed report.State, label *Label) {
	if r.site != "" {
		r.relabel(kind, from, to+statusDelay, assumed, label)
	}
}

// A subject is a device's name, or this for an event. No name holds a slash.
func eventSubject(kind report.EventType) string { return "/" + string(kind) }

// log adds an entry, unless it is there already: a monitor that crashed is sent its last reports again.
func (r Recorder[T]) log(subject string, at moment, entry any) {
	h := r.history
	body, _ := json.Marshal(entry) // cannot fail on reports
	digest := fnv.New32a()
	digest.Write(body)
	sum := int64(digest.Sum32())
	at = min(at, h.boots.now())
	h.queue.add(true, func(f *file) error {
		return f.exec("INSERT OR IGNORE INTO log (site, subject, at, digest, body) VALUES (?, ?, ?, ?, ?)", r.site, subject, at, sum, body)
	})
	h.logged.raise()
}
