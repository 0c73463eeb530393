package dial

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

const (
	// A path that drops large packets without a word defeats path MTU discovery.
	// Segments of 1,200 bytes pass every IPv6 path and every common tunnel (RFC 9000, 14),
	// for less than 1% more headers. The least is what any IPv4 host must take.
	usualSegment, leastSegment = 1200, 536
	// A stall counts against its endpoint, and toward longer waits, for this long.
	stallMemory = time.Hour
	// A connection that stalls sooner than this may never have carried a large packet.
	earlyStall = time.Minute
)

// After rounds that time out, the link may be dead or only slow. The short
// waits in between keep the next URL, and the return of a fast link, near.
var waitFactors = [...]time.Duration{1, 2, 1, 4, 1, 8}

// route is an interface and an address family: a fault is usually that of all its addresses.
type route struct {
	name string
	ipv4 bool
}

func (e endpoint) route() route { return route{e.Interface, e.remote.Addr().Is4()} }

// waits derives the dialer's timeouts from what the link has shown.
type waits struct {
	roundTrip time.Duration // in the last handshake
	timeouts  int           // rounds in a row that ended so
}

// next is how long each step of a dial may go without an answer.
func (w waits) next(least time.Duration) time.Duration {
	return least*waitFactors[w.timeouts%len(waitFactors)] + 2*w.roundTrip
}

// experience is what failures have shown of the paths to one URL. A stall is a TCP
// connection that was made, and then led nowhere. It does no I/O: time is an argument.
type experience struct {
	routes      map[route]time.Time // when each last stalled
	addresses   map[netip.Addr]time.Time
	stalls      int // timeouts on a link that turned out not to be dead
	earlyStalls int
	lastStall   time.Time
}

// slack multiplies a connection's timeouts, after several have been false alarms.
func (x *experience) slack() int { return 1 << min(max(x.stalls-3, 0), 4) }

// segment is the largest TCP segment to send or ask for.
func (x *experience) segment() int {
	if x.earlyStalls >= 2 {
		return leastSegment
	}
	return usualSegment
}

// avoid puts e behind the endpoints that have not failed, or failed longer ago.
func (x *experience) avoid(e endpoint, now time.Time) {
	if x.routes == nil || len(x.addresses) >= maxDestinations {
		x.routes, x.addresses = map[route]time.Time{}, map[netip.Addr]time.Time{}
	}
	x.routes[e.route()], x.addresses[e.remote.Addr()], x.lastStall = now, now, now
}

// stalled notes a connection that timed out after it had lasted so long. weight
// is its share toward longer timeouts.
func (x *experience) stalled(e endpoint, lasted time.Duration, weight int, now time.Time) {
	x.expire(now)
	x.avoid(e, now)
	x.stalls += weight
	x.earlyStalls++
	if lasted > earlyStall {
		x.earlyStalls = 0
	}
}

// outage notes that TCP itself fails, which explains the stalls before it.
func (x *experience) outage() { *x = experience{} }

func (x *experience) expire(now time.Time) {
	if now.Sub(x.lastStall) > stallMemory {
		x.outage()
	}
}

func (x *experience) avoids(e endpoint) bool { return !x.routes[e.route()].IsZero() }

// tiers groups endpoints in the order to try them. One that stalls would win
// every race, so it gets its turn only when those before it have failed.
func (x *experience) tiers(endpoints []endpoint, now time.Time) (tiers [][]endpoint) {
	x.expire(now)
	byRoute := func(a, b endpoint) int { return x.routes[a.route()].Compare(x.routes[b.route()]) }
	endpoints = slices.Clone(endpoints)
	slices.SortStableFunc(endpoints, func(a, b endpoint) int {
		return cmp.Or(byRoute(a, b), x.addresses[a.remote.Addr()].Compare(x.addresses[b.remote.Addr()]))
	})
	for i, e := range endpoints {
		if i == 0 || byRoute(endpoints[i-1], e) != 0 {
			tiers = append(tiers, nil)
		}
		tiers[len(tiers)-1] = append(tiers[len(tiers)-1], e)
	}
	return tiers
}
