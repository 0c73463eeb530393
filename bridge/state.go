package bridge

import (
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// state is the uplink as status shows it, and the outage that has yet to be reported.
type state struct {
	deps Deps
	rtt  atomic.Int64

	mu     sync.Mutex
	shown  report.Uplink
	since  clock.Stamp
	outage outage
}

// outage is kept on disk, since it may outlast the process. Its zero value is none.
type outage struct {
	From  clock.Stamp `json:"from"`
	Cause cause       `json:"cause"`
}

func newState(deps Deps) *state {
	return &state{deps: deps, shown: report.Uplink{State: report.UplinkDown}, since: deps.Clock.Stamp()}
}

// load takes up the outage in which the last run ended.
func (s *state) load() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deps.Store.Scan(buffer.Meta, func(key string, value []byte) error {
		var stored outage
		if key == outageKey && json.Unmarshal(value, &stored) == nil {
			s.outage, s.since = stored, stored.From
		}
		return nil
	})
}

// setOutage needs mu.
func (s *state) setOutage(o outage) {
	var change buffer.Change
	switch o {
	case s.outage:
	case outage{}:
		change.Delete(buffer.Meta, outageKey)
	default:
		value, _ := json.Marshal(o) // it cannot fail on this type
		change.Put(buffer.Meta, outageKey, value)
	}
	s.outage = o
	submit(s.deps.Store, &change)
}

func (s *state) report() report.Uplink {
	s.mu.Lock()
	defer s.mu.Unlock()
	uplink := s.shown
	uplink.Since = report.WallTime(s.deps.Clock, s.since)
	if uplink.State == report.UplinkUp {
		uplink.RTTMS = float64(time.Duration(s.rtt.Load()).Microseconds()) / 1000
	}
	return uplink
}

// idle is down through no fault: before the first attempt, or between two connections by choice.
func (s *state) idle(configured bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if configured {
		s.showDown(failed(connecting, "connecting to the broker"), "", s.deps.Clock.Stamp())
		return
	}
	s.showDown(failed(notConfigured, "no upstream is set, so messages stay in the buffer"), "", s.deps.Clock.Stamp())
	s.setOutage(outage{})
}

// interrupted is down for a moment, because one message or request ended the
// connection. The link is not at fault, so that is no outage.
func (s *state) interrupted(f *failure, url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.showDown(f, url, s.deps.Clock.Stamp())
}

// down notes a failure that began ago.
func (s *state) down(f *failure, url string, ago time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := cause(s.shown.Cause)
	if f.cause == noRoute && (was == noAddress || was == noCarrier) {
		return // the routes went with it
	}
	if f.cause != was {
		s.deps.Log.Warn("the uplink is down; messages wait in the buffer", "cause", f.cause, "detail", f.detail, "url", url)
	}
	s.showDown(f, url, s.deps.Clock.StampAt(s.deps.Clock.Now().Add(-ago)))
	switch s.outage.Cause {
	case "":
		s.setOutage(outage{s.since, f.cause})
	case closed: // that says less than why the next connection failed
		s.setOutage(outage{s.outage.From, f.cause})
	}
}

func (s *state) showDown(f *failure, url string, since clock.Stamp) {
	if s.shown.State == report.UplinkUp {
		s.since = since
	}
	s.shown = report.Uplink{State: report.UplinkDown, Cause: string(f.cause), Detail: f.detail, URL: url}
	s.deps.Changed()
}

func (s *state) inOutage() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outage != outage{}
}

// up ends the outage, if there was one, and queues its event behind its verdicts.
func (s *state) up(c *connection) {
	now := s.deps.Clock.Stamp()
	shown := report.Uplink{State: report.UplinkUp, URL: c.url.String(), Protocol: c.Version().String(), Interface: c.way.Interface}
	s.mu.Lock()
	ended := s.outage
	s.shown, s.since = shown, now
	s.setOutage(outage{})
	s.mu.Unlock()

	s.deps.Changed()
	s.deps.Log.Info("the uplink is up", "url", shown.URL, "protocol", shown.Protocol, "interface", shown.Interface)
	if ended != (outage{}) {
		s.deps.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.UplinkOutage, Time: now, From: ended.From, To: now, Cause: string(ended.Cause),
			Message: fmt.Sprintf("the uplink was down for %v (%s)", s.deps.Clock.Age(ended.From).Round(100*time.Millisecond), ended.Cause),
		}})
	}
}
