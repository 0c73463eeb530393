package liveness

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Fewer hosts than this are no group.
	smallestGroup = 3
	// A host is taken to fall silent by itself at least this often.
	timeBetweenFailures = 30 * 24 * time.Hour
	// A coincidence that is less likely than this is none.
	chanceAllowed = 0.001
	// Even one cause reaches the gateway's sockets at slightly different times.
	sameMoment = 500 * time.Millisecond
)

// group is hosts whose silences can all have begun at one moment.
type group struct {
	hosts []*source
	span         // in which that moment lies
	path  []*hop // what all of them are behind
	hops  []*hop // routers and the like that went dark then too, each of which counts as one host

	asked   int           // others that may yet join
	nextDue clock.Instant // and when the next that cannot be probed should be heard
}

// groupAround finds the largest group that a quiet host is in, among the hosts
// on its interface that nothing else accounts for.
func (in *incidents) groupAround(h *source) group {
	type bound struct {
		at   clock.Instant
		step int
	}
	g, lo, hi := group{nextDue: Forever}, h.contact, h.doubt.latest.Add(sameMoment)
	var bounds []bound
	var behindDark []*source
	for _, s := range in.network.sources {
		switch x, e := &s.doubt, s.darkest(); {
		case s.top() != h.top() || s.contact > hi:
		case e != nil && s != h:
			if e.contact <= hi && e.darkSince.Add(sameMoment) >= lo && !slices.Contains(g.hops, e) && !slices.Contains(h.path, e) {
				g.hops, behindDark = append(g.hops, e), append(behindDark, s)
			}
		case x.cutOff || s != h && in.accountingFor(s, false) != nil:
		case x.quiet && x.latest.Add(sameMoment) >= lo:
			g.hosts = append(g.hosts, s)
			bounds = append(bounds, bound{max(s.contact, lo), 1}, bound{min(x.latest.Add(sameMoment), hi), -1})
		case !x.quiet && x.by != Forever && x.latest.Add(sameMoment) >= lo:
			g.asked, g.nextDue = g.asked+1, min(g.nextDue, x.nextDue)
		case !x.quiet:
			g.nextDue = min(g.nextDue, x.nextDue)
		}
	}
	slices.SortFunc(bounds, func(a, b bound) int { return cmp.Or(cmp.Compare(a.at, b.at), b.step-a.step) })
	inside, most := 0, 0
	for i, b := range bounds {
		inside += b.step
		if inside > most {
			most, g.from, g.to = inside, b.at, bounds[i+1].at
		}
	}
	g.hosts = slices.DeleteFunc(g.hosts, func(s *source) bool { return s.contact > g.from || s.doubt.latest.Add(sameMoment) < g.to })
	g.path = h.path
	for _, s := range slices.Concat(g.hosts, behindDark) {
		g.path = sharedPath(g.path, s.path)
	}
	return g
}

func (g *group) size() int { return len(g.hosts) + len(g.hops) }

// beyondChance reports whether so many hosts would seldom fall silent so close together by themselves.
func (g *group) beyondChance(top *hop, now clock.Instant) bool {
	// An element has a cause of its own, so it counts only where the timing is close.
	if g.size() < smallestGroup || len(g.hosts) < smallestGroup && g.spread() > 2*time.Minute {
		return false
	}
	// Each member brings the number of hosts that would seem to fall silent at any
	// one moment, because an onset is known only to within some time.
	var logChance float64
	least := math.Inf(1)
	for _, s := range g.hosts {
		hourly := float64(top.tally.hosts)/timeBetweenFailures.Hours() + top.blackoutsOf(&s.doubt).hourly(now)
		logExpected := math.Log(hourly * s.doubt.latest.Sub(s.contact).Hours())
		logChance, least = logChance+logExpected, min(least, logExpected)
	}
	// The first member only sets the moment, and the others can come in any order.
	logChance += least * float64(len(g.hops)-1)
	logOrders, _ := math.Lgamma(float64(g.size()))
	return logChance-logOrders < math.Log(chanceAllowed)
}

// spread returns the time within which all of the group are known to have fallen silent.
func (g *group) spread() time.Duration {
	from, to := g.from, g.from
	for _, s := range g.hosts {
		from, to = min(from, s.contact), max(to, s.doubt.latest)
	}
	return to.Sub(from)
}

// sharedPath returns the part that two paths have in common, down to the last element that can be at fault.
func sharedPath(a, b []*hop) []*hop {
	for i, e := range slices.Backward(a) {
		if e.kind != addressElement && slices.Contains(b, e) {
			return a[:i+1]
		}
	}
	return a[:1]
}

// rate counts events, of about the last hour.
type rate struct {
	count float64
	at    clock.Instant
}

func (r *rate) note(now clock.Instant) { r.count, r.at = r.hourly(now)+1, now }

func (r *rate) hourly(now clock.Instant) float64 { return r.count * math.Exp(-now.Sub(r.at).Hours()) }

// blackoutsOf returns how often there are silences of one kind: a sleeper's are far more common.
func (e *hop) blackoutsOf(x *doubt) *rate {
	if x.probed || x.absent {
		return &e.blackouts
	}
	return &e.lostWakeUps
}
