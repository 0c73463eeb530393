package bridge

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer/clock"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// state is the uplink as status shows it, and the outage that has yet to be reported.
type state struct {
	deps Deps
	rtt  atomic.Int64

	mu      sync.Mutex
	shown   report.Uplink
	since   clock.Stamp
	outage  *failure
	outFrom clock.Stamp
}

func newState(deps Deps) *state {
	return &state{deps: deps, shown: report.Uplink{State: report.UplinkDown}, since: deps.Clock.Stamp()}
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
	s.outage = nil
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
	if s.outage == nil {
		s.outFrom = s.since
	}
	// That a connection closed says less than why the next one failed.
	if s.outage == nil || s.outage.cause == closed {
		s.outage = f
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
	return s.outage != nil
}

// up ends the outage, if there was one, and queues its event behind its verdicts.
func (s *state) up(c *connection) {
	now := s.deps.Clock.Stamp()
	shown := report.Uplink{State: report.UplinkUp, URL: c.url.String(), Protocol: c.Version().String(), Interface: c.way.Interface}
	s.mu.Lock()
	outage, from := s.outage, s.outFrom
	s.shown, s.since, s.outage = shown, now, nil
	s.mu.Unlock()

	s.deps.Changed()
	s.deps.Log.Info("the uplink is up", "url", shown.URL, "protocol", shown.Protocol, "interface", shown.Interface)
	if outage != nil {
		s.deps.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.UplinkOutage, Time: now, From: from, To: now, Cause: string(outage.cause),
			Message: fmt.Sprintf("the uplink was down for %v (%s)", now.At.Sub(from.At).Round(100*time.Millisecond), outage.cause),
		}})
	}
}
