package livenesstest

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// TCP's retransmission timer doubles from the first of these to the second.
const firstResend, slowestResend = 200 * time.Millisecond, 2 * time.Minute

// Vanishes is a Device.Visits: it goes to sleep with its connection open.
const Vanishes = edge.EndedByKeepalive

// Device is a client, or something that a hub publishes for.
type Device struct {
	Name     string
	ClientID string // its name, unless set
	Proven   bool   // a key gives it its name; else the broker knows it by its client id
	Key      string // the identity of a key that it shares with others
	Will     *message.Message
	Address  netip.Addr
	Behind   *Box
	Hub      *Device
	Deaf     bool // it never answers a ping

	Period      time.Duration        // zero: it sends no heartbeats
	Gap         func() time.Duration // if set, each time between heartbeats
	Keepalive   time.Duration
	Visits      edge.Ending          // if set, it connects for each heartbeat and ends so
	Redial      func() time.Duration // if set, it reconnects by itself after this long
	WaitsForAck bool

	Frozen, Unpowered bool
	LoseProbe         func(n int) bool

	Conn               *liveness.Conn
	NextBeat, LastBeat clock.Instant
	Probed             int
	// Stopped lists when it woke to send a heartbeat, and the network or the gateway was not there.
	Stopped []clock.Instant
	// OnBeat, if set, is called when the gateway has read a heartbeat of its.
	OnBeat func()

	site      *Site
	topic     string        // of its heartbeats
	due       clock.Instant // when it next has something to do
	nextDial  clock.Instant
	nextPing  clock.Instant
	pinged    bool
	asleep    bool
	killed    bool
	abandoned bool // its program has closed Conn
	held      bool
	awaitsAck bool

	lastHeard, lastAck, nextProbe clock.Instant
	probeEvery                    time.Duration

	// Its TCP stack.
	unsent     []segment
	unacked    bool
	failed     bool // its last try
	resendAt   clock.Instant
	resendWait time.Duration
}

// segment is a heartbeat, or else a PINGREQ, or the end of the stream.
type segment struct {
	beatOf *Device
	last   bool
}

// Device adds a device on the LAN, which is not yet connected.
func (s *Site) Device(name string, period time.Duration) *Device {
	n := len(s.Devices)
	d := &Device{
		site: s, topic: "gate/" + name + "/heartbeat", Name: name, Proven: true, Period: period, Keepalive: time.Minute, Behind: s.LAN,
		Address: netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)}),
	}
	s.Devices = append(s.Devices, d)
	return d
}

// Site returns the site that the device is in.
func (d *Device) Site() *Site { return d.site }

func (d *Device) gap() time.Duration {
	if d.Gap != nil {
		return d.Gap()
	}
	return d.Period
}

func (d *Device) awake() bool { return !d.Unpowered && !d.asleep }

// Host returns what stands for the device's host where hosts can be told apart:
// a proxy hides that, and so does a NAT box that is not on the gateway's link.
func (d *Device) Host() netip.Addr {
	front := d.Behind.highest(NAT, Proxy)
	if front == nil || front.Kind == NAT && front.Above.highest(Router) == nil && d.Behind.highest(Proxy) == nil {
		return d.Address
	}
	return front.Address
}

// Reachable reports whether what the device sends gets to the gateway.
func (d *Device) Reachable() bool {
	proxy := d.Behind.highest(Proxy)
	return d.Behind.passes() && (proxy == nil || !proxy.Frozen && !proxy.Killed)
}

// Connect starts the device's program, which connects and sends a heartbeat.
func (d *Device) Connect() *Device {
	s := d.site
	d.Close(edge.EndedByTakeover)
	d.Conn, d.Frozen, d.Unpowered, d.asleep, d.killed, d.nextDial = new(liveness.Conn), false, false, false, false, 0
	id := cmp.Or(d.ClientID, d.Name)
	peer := edge.Peer{
		Device: id, ClientID: id, Proven: d.Proven, Credential: d.Key, Keepalive: d.Keepalive, Will: d.Will, TTL: 64, Socket: socket{d},
		Local: netip.AddrPortFrom(s.Local, 8883), Remote: netip.AddrPortFrom(d.Address, uint16(32768+s.Random.IntN(20000))),
	}
	if d.Proven {
		peer.Device = d.Name
	}
	if front := d.Behind.highest(NAT, Proxy); front != nil {
		peer.Remote = netip.AddrPortFrom(front.Address, peer.Remote.Port())
	}
	if d.Behind.highest(NAT, Router) != nil && d.Behind.highest(NAT, Router, Proxy).Kind != Proxy {
		peer.TTL--
	}
	s.Judge.Accepted(peer.Remote.Addr(), s.Now)
	s.Judge.Connected(d.Conn, peer, s.rules, s.Now)
	d.Hear()
	if d.Period != 0 {
		d.Beat()
	}
	return d
}

// Hear has the gateway read some packet of the device's.
func (d *Device) Hear() {
	now := d.site.Now
	d.Conn.Heard(now)
	d.lastHeard, d.lastAck, d.nextPing, d.pinged = now, now, now.Add(d.Keepalive), false
}

// Publish has the gateway read a message of the device's.
func (d *Device) Publish(topic, payload string) {
	s := d.site
	d.Hear()
	d.Conn.Spoke()
	if sign, ok := s.rules.Read(d.Conn.Will(), topic, []byte(payload)); ok {
		s.Judge.Published(d.Conn, sign, s.Now)
	}
}

// Beat has the gateway read a heartbeat now.
func (d *Device) Beat() {
	d.NextBeat = d.site.Now.Add(d.gap())
	d.arrive(d)
	switch d.Visits {
	case 0:
	case Vanishes:
		d.asleep = true
	default:
		d.Close(d.Visits)
		d.asleep = true
	}
}

func (d *Device) arrive(of *Device) {
	s := d.site
	d.Publish(of.topic, "alive")
	of.LastBeat = s.Now
	if of.OnBeat != nil {
		of.OnBeat()
	}
	if d.WaitsForAck && s.diskPaused {
		d.awaitsAck = true
		d.Conn.Wait(true, s.Now)
	}
}

// Close ends the connection at the gateway.
func (d *Device) Close(how edge.Ending) {
	if d.Conn != nil {
		d.site.Judge.Closed(d.Conn, how, d.site.Now)
		d.Conn, d.probeEvery, d.unsent, d.unacked, d.failed, d.resendWait = nil, 0, nil, false, false, 0
		d.abandoned, d.held, d.awaitsAck = false, false, false
	}
}

// Kill ends the device's program. Its host closes the connection, if it can.
func (d *Device) Kill() {
	d.killed = true
	d.abandon()
}

// Revive lets a device that was killed, frozen or unpowered run again.
func (d *Device) Revive() {
	if d.Unpowered && d.Conn != nil {
		d.abandoned, d.unsent = true, nil // it has forgotten the connection
	}
	d.killed, d.Frozen, d.Unpowered = false, false, false
}

func (d *Device) abandon() {
	if d.Conn != nil && !d.abandoned {
		d.abandoned = true
		d.send(segment{last: true})
	}
}

// Hold stops or resumes the gateway's reading.
func (d *Device) Hold(held bool) {
	if d.Conn != nil && d.held != held {
		d.held, d.lastHeard = held, d.site.Now
		d.unblocked(d.Conn.Hold(held, d.site.Now))
	}
}

func (d *Device) unblocked(after time.Duration) {
	if after > 0 {
		d.site.Judge.Released(d.Conn, after, d.site.Now)
	}
}

func (d *Device) send(g segment) {
	d.due = 0
	if len(d.unsent) == 0 && !d.unacked {
		d.resendAt = d.site.Now
	}
	d.unsent = append(d.unsent, g)
	d.transmit()
}

// transmit plays TCP: new data waits behind what is unacknowledged, and each
// failure doubles the wait until a segment gets through at its first try.
func (d *Device) transmit() {
	s := d.site
	for d.Conn != nil && d.awake() && !d.held && (len(d.unsent) > 0 || d.unacked) && s.Now >= d.resendAt {
		resent := d.failed
		arrived := d.Reachable() && !s.lost()
		if arrived && !d.unacked {
			d.deliver()
		}
		if d.Conn == nil {
			return
		}
		acked := arrived && !s.lost()
		d.unacked, d.failed = !acked && (arrived || d.unacked), !acked
		if !acked {
			d.resendWait = min(max(2*d.resendWait, firstResend), slowestResend)
			d.resendAt = s.Now.Add(d.resendWait)
		} else if !resent {
			d.resendWait = 0
		}
	}
}

func (d *Device) deliver() {
	segments := d.unsent
	d.unsent = nil
	for _, g := range segments {
		switch {
		case g.last:
			d.Close(edge.EndedByEOF)
			return
		case g.beatOf != nil:
			d.arrive(g.beatOf)
		default:
			d.Hear()
		}
	}
}

// step does what the device and its connection have to do by now, and returns when there is more.
func (d *Device) step() clock.Instant {
	now, next := d.site.Now, liveness.Forever
	if !d.Frozen && !d.Unpowered && !d.killed {
		next = d.runProgram()
	}
	d.transmit()
	if d.Conn == nil {
		return min(next, d.dialAgain())
	}
	if d.awake() && !d.held && (len(d.unsent) > 0 || d.unacked) {
		next = min(next, d.resendAt)
	}
	if d.probeEvery != 0 {
		d.answerProbe()
		next = min(next, d.nextProbe)
	}
	if d.Conn == nil || d.Keepalive == 0 || d.held {
		return min(next, d.dialAgain())
	}
	expiry := d.lastHeard.Add(d.Keepalive * 3 / 2)
	if now >= expiry {
		d.Close(edge.EndedByKeepalive)
		return d.step()
	}
	return min(next, expiry, d.dialAgain())
}

func (d *Device) answerProbe() {
	s := d.site
	if s.Now < d.nextProbe {
		return
	}
	d.Probed++
	s.Probes++
	d.nextProbe = s.Now.Add(d.probeEvery)
	answers := d.awake() && d.Behind.passes()
	proxy := d.Behind.highest(Proxy)
	if proxy != nil {
		answers = proxy.passes()
	}
	switch {
	case !answers || d.LoseProbe != nil && d.LoseProbe(d.Probed) || s.exchangeLost():
	case proxy != nil && proxy.Killed || proxy == nil && d.abandoned && len(d.unsent) == 0 && !d.unacked:
		d.Close(edge.EndedByReset)
	default:
		d.lastAck = s.Now
	}
}

func (d *Device) runProgram() clock.Instant {
	now, next := d.site.Now, liveness.Forever
	connected := d.Conn != nil && !d.abandoned
	if d.Period != 0 && !d.awaitsAck && (connected || d.Visits != 0 || d.Hub != nil) {
		if now >= d.NextBeat {
			d.sendBeat()
		}
		next = d.NextBeat
	}
	if d.Conn == nil || d.abandoned || d.Keepalive == 0 || d.asleep || d.held {
		return next
	}
	switch {
	case now < d.nextPing:
	case d.pinged:
		d.abandon()
		return next
	default:
		d.nextPing, d.pinged = now.Add(d.Keepalive), true
		d.send(segment{})
	}
	return min(next, d.nextPing)
}

func (d *Device) sendBeat() {
	switch hub := d.Hub; {
	case d.Visits != 0 && d.Reachable():
		d.Connect()
		return
	case d.Visits != 0:
		d.Stopped = append(d.Stopped, d.site.Now)
	case hub == nil:
		d.send(segment{beatOf: d})
	case hub.Conn != nil && !hub.abandoned && !hub.Frozen && !hub.Unpowered:
		hub.send(segment{beatOf: d})
	}
	d.NextBeat = d.site.Now.Add(d.gap())
}

// dialAgain reconnects a device that has lost its connection.
func (d *Device) dialAgain() clock.Instant {
	s := d.site
	if d.Redial == nil || d.Conn != nil && !d.abandoned || d.Frozen || d.Unpowered || d.killed {
		return liveness.Forever
	}
	switch {
	case d.nextDial == 0 || s.Now >= d.nextDial && !d.Reachable():
		d.nextDial = s.Now.Add(d.Redial())
	case s.Now < d.nextDial:
	case s.exchangeLost():
		d.nextDial = s.Now.Add(time.Second + s.UpTo(2*time.Second)) // a packet of the handshake is resent
	default:
		d.Connect()
		return s.Now
	}
	return d.nextDial
}
