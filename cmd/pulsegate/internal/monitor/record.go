package monitor

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// record adds changes to the history, and marks those that are silenced.
func (m *Monitor) record(changes []change, statuses []report.Status) {
	now := m.history.Now()
	for _, status := range statuses {
		recordStatus(m.history, status, now)
	}
	silences := m.history.Silences()
	for i := range changes {
		c := &changes[i]
		recordChange(m.history, *c, now)
		switch {
		case c.event != nil && c.event.Type == report.Silenced:
			silences = m.history.Silences()
		case c.verdict != nil:
			c.Silenced = silences.CoverVerdict(c.verdict.verdict)
		default:
			c.Silenced = silences.Cover(c.names())
		}
	}
}

func recordStatus(h *history.History, status report.Status, now time.Time) {
	h.Site(status.Gateway).Backlog(report.Time{Time: now}, status.Buffer.Messages)
	behind := skew(0).correction(status.Time, isUncertain(status), now)
	silences := slices.Clone(status.Silences) // the gateway's record shares them
	for i := range silences {
		shift(behind, &silences[i].From, &silences[i].To)
	}
	shift(behind, &status.Time)
	h.Site(status.Gateway).Silences(silences, status.Time)
}

func recordChange(h *history.History, c change, now time.Time) {
	gateway, device := c.names()
	site := h.Site(gateway)
	switch {
	case c.gateway != nil:
		recordGateway(site, *c.gateway)
	case c.event != nil:
		site.Event(c.skew.event(*c.event, now))
	case c.forgotten != nil && device == "":
		site.Retire()
	case c.forgotten != nil:
		site.Forget(device)
	case c.verdict.Cause == report.GatewayUnreachable && c.Previous != "":
		// The gateway's own track covers its devices, until it says what they did.
	case c.Superseded:
		site.Superseded(c.skew.verdict(c.verdict.verdict, now))
	case c.Derived, c.Initial && c.verdict.State == report.Online: // a healthy fleet's first sight is no news
		site.State(c.skew.verdict(c.verdict.verdict, now))
	default:
		site.Verdict(c.skew.verdict(c.verdict.verdict, now))
	}
	if c.movedFrom != "" {
		v := c.skew.verdict(c.verdict.verdict, now)
		v.State, v.Cause = report.Left, "roamed"
		h.Site(c.movedFrom).State(v)
	}
}

func recordGateway(site history.Recorder[report.Time], g gatewayView) {
	switch g.State {
	case report.GatewayStopped:
		site.Presence(g.Since, history.Away, string(g.State))
	case report.GatewayLost:
		site.Presence(report.Time{Time: g.lastContact}, history.Away, g.Cause)
		site.Uplink(g.Since, history.Down, g.Cause)
	default:
		site.Presence(g.Since, history.Running, "")
		site.Uplink(g.Since, history.Up, "")
	}
}
