package web

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	longestSpan = 7 * 24 * time.Hour
	// More outages than this in a week would be a solid band on any screen.
	maxOutages = 512
	// Having no upstream is no outage, and nor is the first dial.
	notConfigured = "not_configured"
	connecting    = "connecting"
)

// moment is the present on both clocks. The history is kept on the boot clock,
// so it stays in place when the wall clock is set.
type moment struct {
	at   clock.Instant
	wall time.Time
}

func (m moment) instant(wall report.Time) clock.Instant {
	return m.at.Add(min(max(wall.Sub(m.wall), -longestSpan), 0))
}

func (m moment) millis(at clock.Instant) int64 { return m.wall.Add(at.Sub(m.at)).UnixMilli() }

// history is the backlog and the outages of the past week, in bounded memory.
type history struct {
	started clock.Instant

	mu       sync.Mutex
	total    series
	gateways map[string]*past
}

type past struct {
	backlog series
	outages []outage // in order, and apart
	down    bool     // at the last sample
	sampled clock.Instant
}

type outage struct {
	from, to clock.Instant
	cause    string
}

func newHistory(now clock.Instant) *history {
	return &history{started: now, gateways: map[string]*past{}}
}

func (h *history) of(gateway string, now moment) *past {
	if h.gateways[gateway] == nil {
		h.gateways[gateway] = &past{sampled: now.at}
	}
	return h.gateways[gateway]
}

func (h *history) sample(now moment, gateways []Gateway) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var total int64
	for _, gateway := range gateways {
		p := h.of(gateway.Name, now)
		p.backlog.add(now.at, gateway.Health.Buffer.Messages)
		total += gateway.Health.Buffer.Messages

		since := now.instant(gateway.Uplink.Since)
		down := isOutage(gateway.Uplink) && (p.down || gateway.Uplink.Cause != connecting)
		if gateway.Uplink.Since.IsZero() {
			since = now.at
		}
		if down {
			p.addOutage(outage{since, now.at, gateway.Uplink.Cause})
		} else if p.down {
			p.addOutage(outage{from: p.sampled, to: since})
		}
		p.down, p.sampled = down, now.at
	}
	h.total.add(now.at, total)
	if len(h.gateways) > len(gateways) {
		maps.DeleteFunc(h.gateways, func(_ string, p *past) bool { return now.at.Sub(p.sampled) > 2*samplePeriod })
	}
}

func isOutage(uplink report.Uplink) bool {
	return uplink.State != report.UplinkUp && uplink.Cause != notConfigured
}

func (h *history) noteOutage(now moment, event report.Event[report.Time]) {
	if event.From.IsZero() || event.TimeUncertain {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.of(event.Gateway, now).addOutage(outage{now.instant(event.From), now.instant(event.To), event.Cause})
}

// addOutage merges o with those that it touches. The newer word on the cause wins.
func (p *past) addOutage(o outage) {
	if o.to <= o.from {
		return
	}
	first, _ := slices.BinarySearchFunc(p.outages, o.from, func(known outage, from clock.Instant) int { return cmp.Compare(known.to, from) })
	end := first
	for ; end < len(p.outages) && p.outages[end].from <= o.to; end++ {
		known := p.outages[end]
		o = outage{min(o.from, known.from), max(o.to, known.to), cmp.Or(o.cause, known.cause)}
	}
	p.outages = slices.Replace(p.outages, first, end, o)
	p.outages = slices.Delete(p.outages, 0, max(len(p.outages)-maxOutages, 0))
}

// outages returns a gateway's outages that reach into the last span.
func (h *history) outages(gateway string, now moment, span time.Duration) []stretch {
	h.mu.Lock()
	defer h.mu.Unlock()
	stretches := []stretch{}
	for _, o := range h.of(gateway, now).outages {
		if now.at.Sub(o.to) < span {
			stretches = append(stretches, stretch{From: now.millis(o.from), To: now.millis(o.to), Cause: o.cause})
		}
	}
	return stretches
}

// backlog returns pairs of time and count over the last span: of one gateway,
// or with no name of them all.
func (h *history) backlog(gateway string, now moment, span time.Duration) [][2]int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	chosen := h.total
	if gateway != "" {
		chosen = h.of(gateway, now).backlog
	}
	pairs := [][2]int64{}
	for _, p := range chosen.since(now.at.Add(-span)) {
		pairs = append(pairs, [2]int64{now.millis(p.at), p.value})
	}
	return pairs
}
