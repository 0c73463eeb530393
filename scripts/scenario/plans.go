package main

import "time"

// fault is what is done to one device.
type fault string

const (
	unharmed    fault = ""
	killed      fault = "process killed"
	frozen      fault = "process frozen"
	powerLost   fault = "power lost"
	reconnected fault = "quick reconnect"
	takenOver   fault = "session takeover"
	departed    fault = "said DISCONNECT"
)

func (f fault) fatal() bool { return f == killed || f == frozen || f == powerLost }

// plan describes one site: a gateway, its LAN and what goes wrong there.
type plan struct {
	name    string
	trouble string // what befalls the whole site, in words
	// happen does it, and returns when it has been mended, if it ever is.
	happen func(*site)
	// lan is the verdict that the trouble must get, if it is on the LAN and lasts.
	lan     string
	lasting bool // the trouble is never mended

	healthy int
	victims map[fault]int
	// during is how soon after the trouble begins the victims' faults strike.
	during time.Duration

	lossy       bool // 20% of frames are lost, each way, from start to end
	slowStacks  bool // a minimum RTO of 1 s and no SACK, as in small TCP stacks
	twoPeriods  bool // every other device has twice the period
	delays      bool // the trouble may hold up the victims' verdicts
	undecidable bool // no evidence can settle it, so it is scored apart
}

func plans(o options) []plan {
	deaths := func(n int) map[fault]int { return map[fault]int{killed: n, frozen: n, powerLost: min(n, 2)} } // three at once would be a group
	everything := map[fault]int{killed: 15, frozen: 15, powerLost: 4, reconnected: 10, takenOver: 10, departed: 10}
	outage := 3*o.period + 10*time.Second
	return []plan{
		{name: "clean", healthy: 60, victims: everything},
		{name: "loss", trouble: "20% loss", lossy: true, healthy: o.crowd, victims: everything},
		{name: "loss-slow", trouble: "20% loss, slow stacks", lossy: true, slowStacks: true, healthy: o.crowd / 8},
		{name: "cable", trouble: "LAN cable out", happen: cableOut(outage), lan: "lan_down", healthy: 40},
		{name: "switch", trouble: "switch dead", happen: switchDead(outage), lan: "segment_silent", healthy: 40, twoPeriods: true},
		{name: "switch-lasting", trouble: "switch dead", happen: switchDead(0), lan: "segment_silent", lasting: true, healthy: 3},
		{name: "switch-blinks", trouble: "switch blinks", happen: switchBlinks, healthy: 40},
		{name: "uplink", trouble: "uplink cut", happen: uplinkCut(time.Minute), healthy: 40, victims: deaths(4)},
		{name: "freeze", trouble: "gateway frozen", happen: gatewayFrozen(30 * time.Second), healthy: 40, victims: deaths(3), delays: true},
		{name: "restart", trouble: "gateway restarted", happen: gatewayRestarted, healthy: 40, victims: deaths(3), during: 4 * time.Second, delays: true},
		{name: "crash", trouble: "gateway killed", happen: gatewayKilled, healthy: 40},
		{name: "mix-cable", trouble: "LAN cable out", happen: cableOut(outage), lan: "lan_down", healthy: 30, victims: deaths(3), delays: true},
		{name: "mix-switch", trouble: "loss + switch dead", happen: switchDead(outage), lossy: true, healthy: 40},
		{name: "mix-restart", trouble: "loss + gateway restarted", happen: gatewayRestarted, lossy: true, healthy: 40},
		{name: "apart-alone", trouble: "switch dead, one device", happen: switchDead(0), lan: "segment_silent", lasting: true, healthy: 1, undecidable: true},
		{name: "apart-power", trouble: "most devices at once", healthy: 1, victims: map[fault]int{powerLost: 5}, during: time.Second, undecidable: true},
	}
}

// Devices connect and show their periods, the trouble starts within one more
// period, and then there is time for the slowest detector and for recovery.
func (o options) warmUp() time.Duration { return 5*o.period + 10*time.Second }

func (o options) length() time.Duration {
	return o.warmUp() + o.period + max(keepalive*3, 12*o.period+keepalive)
}

func cableOut(length time.Duration) func(*site) {
	return func(s *site) {
		s.lan.Peer.Down()
		s.troubled = time.Now()
		time.Sleep(length)
		s.lan.Peer.Up()
	}
}

// switchDead stops the switch from forwarding while every port keeps its
// carrier. A length of zero is for good.
func switchDead(length time.Duration) func(*site) {
	return func(s *site) {
		s.hub.IP("link set dev %s nomaster", s.lan.Peer.Name)
		if length > 0 {
			time.Sleep(length)
			s.hub.IP("link set dev %s master br0", s.lan.Peer.Name)
		}
	}
}

// switchBlinks has outages that end at about the time of a verdict.
func switchBlinks(s *site) {
	for range 2 {
		switchDead(2*time.Second + s.upTo(s.period*3/2+3*time.Second))(s)
		time.Sleep(20*time.Second + s.upTo(s.period))
	}
}

func uplinkCut(length time.Duration) func(*site) {
	return func(s *site) {
		s.wan.Lose(100)
		time.Sleep(length)
		s.wan.Lose(0)
	}
}

func gatewayFrozen(length time.Duration) func(*site) {
	return func(s *site) {
		s.gateway.Freeze()
		time.Sleep(length)
		s.gateway.Thaw()
	}
}

func gatewayRestarted(s *site) {
	s.gateway.Stop()
	time.Sleep(5 * time.Second)
	s.gateway.Start()
}

func gatewayKilled(s *site) {
	s.gateway.Kill()
	time.Sleep(time.Second)
	s.gateway.Start()
}
