package bridge

import (
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	statusEvery = time.Hour
	// News goes up at once while it is rare, and otherwise this often.
	newsEvery, newsBurst = 30 * time.Second, 10
	// A gateway whose oldest message is older than this is catching up again.
	behindAfter = time.Minute
)

// reporter decides when the status topic is published.
type reporter struct {
	connection int64 // as its will has it

	caughtUp bool
	stale    bool // the health may have changed

	state   report.GatewayState // as last published
	gist    string
	looked  time.Time
	repeats []time.Time
	due     time.Time
	news    *rate.Limiter
}

// The broker may publish the last connection's will after our status: when we
// take the session over, or, in a cluster, when its keep-alive runs out.
func newReporter(started time.Time, t timing, keepAlive time.Duration, willPending bool) reporter {
	r := reporter{news: rate.NewLimiter(rate.Every(newsEvery), newsBurst), repeats: []time.Time{started.Add(t.statusRepeat)}}
	last := keepAlive*3/2 + 3*t.statusRepeat
	for after := 3 * t.statusRepeat; willPending && after < last; after *= 3 {
		r.repeats = append(r.repeats, started.Add(after))
	}
	r.repeats = append(r.repeats, started.Add(last))
	return r
}

// publishStatus sends a status if one is due. It bypasses the buffer and the window.
func (s *session) publishStatus(now time.Time) {
	r := &s.reporter
	if s.status.shunned(s.started) || s.window.count > 0 && s.window.flights.items()[0].role != routine {
		return
	}
	if r.state == "" {
		waiting := s.deps.Store.Stats().Waiting
		r.caughtUp = waiting[buffer.Priority]+waiting[buffer.Normal] == 0 && !s.state.inOutage()
	} else if !s.up {
		return
	}
	s.noteLag()
	state := report.GatewayCatchingUp
	if r.caughtUp {
		state = report.GatewayOnline
	}
	due := state != r.state || s.alarm.reached(now, r.due)
	if !due && (!r.stale || !s.alarm.reached(now, r.looked.Add(s.timing.statusGap))) || !s.window.withinLimits(now, s.alarm) {
		return
	}
	health := s.deps.Health()
	r.looked = now
	if news := gist(health) != r.gist; !due && news && !r.news.AllowN(now, 1) {
		r.looked = now.Add(newsEvery / 3)
	} else if r.stale = false; due || news {
		s.sendStatus(now, state, health)
	}
	s.alarm.reached(now, r.due)
	if r.stale {
		s.alarm.reached(now, r.looked.Add(s.timing.statusGap))
	}
}

// noteLag notices that the gateway has fallen behind without losing the connection.
func (s *session) noteLag() {
	if l := s.lanes[buffer.Normal]; s.reporter.caughtUp && l.entries.len() > 0 && s.deps.Clock.Age(l.entries.items()[0].Received) > behindAfter+s.config.BatchDelay {
		s.reporter.caughtUp, l.sawEnd = false, false
	}
}

// gist is the part of the health whose change is worth a publish.
func gist(h report.Health) string {
	codes := make([]string, len(h.Warnings))
	for i, warning := range h.Warnings {
		codes[i] = warning.Code
	}
	d := h.Devices
	return fmt.Sprint(h.Version, h.ConfigHash, h.CertificateExpiry.Unix(), codes, h.Buffer.FillPercent/10, h.Buffer.DeadLetters, h.Buffer.Dropped > 0,
		d[report.Online]+d[report.Late], d[report.Failed], d[report.Unreachable], d[report.Left], d[report.Unknown])
}

func (s *session) sendStatus(now time.Time, state report.GatewayState, health report.Health) {
	r := &s.reporter
	r.state, r.gist, r.due = state, gist(health), now.Add(statusEvery)
	for len(r.repeats) > 0 && !r.repeats[0].After(now) {
		r.repeats = r.repeats[1:]
	}
	if len(r.repeats) > 0 {
		r.due = r.repeats[0]
	}
	if health.Warnings == nil {
		health.Warnings = []report.Warning{}
	}
	status := report.Status{State: state, Connection: r.connection, Time: report.WallTime(s.deps.Clock, s.deps.Clock.Stamp()), Health: &health}
	m := s.statusMessage(status)
	if s.conn.PacketSize(m) > s.limits.PacketSize {
		status.Health = nil
		m = s.statusMessage(status)
	}
	m.Retain = !s.limits.NoRetain
	size := s.conn.PacketSize(m)
	if refusal := s.encoder.overLimit(m, size); refusal != nil {
		s.statusAnswered(refusal)
	} else if id, err := s.conn.Publish(m); err == nil {
		s.window.launch(id, flight{size: size, sent: now})
	}
}

func (u *uplink) statusMessage(status report.Status) *message.Message {
	status.Gateway, status.Instance = u.config.Gateway, u.instance
	payload, _ := json.Marshal(status) // it cannot fail on this type
	return &message.Message{Topic: report.StatusTopic(u.config.Gateway), Payload: payload, QoS: 1}
}

func (s *session) statusAnswered(refusal *link.Refusal) {
	s.markUp()
	s.status.clear()
	if refusal == nil {
		s.twin.announced.Store(true)
		s.warnings.clear(warnStatusRefused)
		return
	}
	s.warnStatusRefused(refusal.Error())
	s.reporter.due = time.Now().Add(newsEvery)
}

func (s *session) warnStatusRefused(reason string) {
	s.warnings.raise(warnStatusRefused, "the cloud cannot see this gateway's state, because the broker refuses %s: %s; allow it as a retained message, or set no_retain = true",
		report.StatusTopic(s.config.Gateway), reason)
}
