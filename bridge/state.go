package bridge

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const outageKey = "bridge/outage" // in the buffer's Meta table

// state is the uplink as status shows it, and the outage that has yet to be reported.
type state struct {
	deps Deps

	mu     sync.Mutex
	shown  report.Uplink
	since  clock.Stamp
	outage outage
}

// outage is kept on disk, since it may outlast the process. Its zero value is none.
type outage struct {
	From  clock.Stamp `json:"from"`
	Cause dial.Cause  `json:"cause"`
}

func newState(deps Deps) *state {
	return &state{deps: deps, shown: report.Uplink{State: report.UplinkDown}, since: deps.Clock.Stamp()}
}

// load takes up the outage in which the last run ended.
func (s *state) load() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, err := s.deps.Store.Get(buffer.Meta, outageKey)
	var stored outage
	malformed := json.Unmarshal(value, &stored)
	if malformed == nil {
		s.outage, s.since = stored, stored.From
	}
	return err
}

// setOutage needs mu.
func (s *state) setOutage(o outage) {
	if o == s.outage {
		return
	}
	var value []byte
	if o != (outage{}) {
		value, _ = json.Marshal(o) // it cannot fail on this type
	}
	s.outage = o
	remember(s.deps.Store, outageKey, value)
}

func (s *state) report() report.Uplink {
	s.mu.Lock()
	defer s.mu.Unlock()
	uplink := s.shown
	uplink.Since = report.WallTime(s.deps.Clock, s.since)
	return uplink
}

// idle is down through no fault: before the first attempt, or between two connections by choice.
func (s *state) idle(configured bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if configured {
		s.showDown(dial.Failed(dial.Connecting, "connecting to the broker"), "", s.deps.Clock.Stamp())
		return
	}
	s.showDown(dial.Failed(dial.NotConfigured, "no upstream is set, so messages stay in the buffer"), "", s.deps.Clock.Stamp())
	s.setOutage(outage{})
}

// interrupted is down for a moment, because one message or request ended the
// connection. The link is not at fault, so that is no outage.
func (s *state) interrupted(f *dial.Failure, url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.showDown(f, url, s.deps.Clock.Stamp())
}

// down notes a failure that began ago.
func (s *state) down(f *dial.Failure, url string, ago time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := dial.Cause(s.shown.Cause)
	if f.Cause == dial.NoRoute && (was == dial.NoAddress || was == dial.NoCarrier) {
		return // the routes went with it
	}
	if f.Cause != was {
		s.deps.Log.Warn("the uplink is down; messages wait in the buffer", "cause", f.Cause, "detail", f.Detail, "url", url)
	}
	s.showDown(f, url, s.deps.Clock.StampAt(s.deps.Clock.Now().Add(-ago)))
	switch s.outage.Cause {
	case "":
		s.setOutage(outage{s.since, f.Cause})
	case dial.Closed: // that says less than why the next connection failed
		s.setOutage(outage{s.outage.From, f.Cause})
	}
}

func (s *state) showDown(f *dial.Failure, url string, since clock.Stamp) {
	if s.shown.State == report.UplinkUp {
		s.since = since
	}
	s.shown = report.Uplink{State: report.UplinkDown, Cause: string(f.Cause), Detail: f.Detail, URL: url}
	s.deps.Changed()
}

// downFor is the age of the present outage. Across a restart without one, it is only the time since the start.
func (s *state) downFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deps.Clock.Age(s.since)
}

func (s *state) inOutage() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outage != outage{}
}

// up ends the outage, if there was one, and queues its event behind its verdicts.
func (s *state) up(c *dial.Conn) {
	now := s.deps.Clock.Stamp()
	shown := report.Uplink{State: report.UplinkUp, URL: c.URL.String(), Protocol: c.Version().String(), Interface: c.Interface}
	if c.Version() == link.V5 {
		shown.SessionExpirySeconds = new(int64(c.SessionExpiry / time.Second))
	}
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
