package bridge

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/bridge/window"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// owner is whoever made a publish: a stream, the retrier, the reporter, or a caller of Send.
type owner interface {
	// answered takes the broker's answer. A nil refusal is acceptance.
	answered(p publish, refusal *link.Refusal, now time.Time)
}

// origin says what a publish in flight carries.
type origin struct {
	owner   owner
	entry   uint64 // in a stream's lane
	content int    // of a batch, before compression
	head    bool   // the first entry of a halted lane
	alone   bool   // nothing else may be in flight, since it may end the connection

	ofDevice bool
	outgoing *command.Outgoing
}

type publish = window.Publish[origin]

// publisherMemory is what one connection's publisher tells the next.
type publisherMemory struct {
	window   window.Memory
	retained cloud.Pacer
}

// publisher is the one way up a connection. It keeps within the broker's limits,
// hands each answer to its owner, and notices one that is overdue.
type publisher struct {
	env      *environment
	conn     *dial.Conn
	alarm    *alarm.Alarm
	limits   cloud.Limits // the config's and the broker's together
	window   *window.Window[origin]
	retained *cloud.Pacer
	commands *command.Receiver // nil unless something that goes up may come down
	accepted func()            // is told of each publish that the broker accepts
	// refuse, if set, is asked about each record before it is sent.
	refuse func(upstream string, version link.Version) *link.Refusal

	pingAnswered func() bool // of the ping behind the last publish that went alone

	acks      []link.Ack
	delivered bool // the broker has accepted a device's message
	mended    bool // a change to a message's properties has been logged
	limitedAt time.Time
	// A try that must go alone asks, in each turn, that the lanes let the window empty. Steady traffic would never leave it so.
	reserving, reserved bool // in this turn, and in the last
}

func newPublisher(env *environment, limits cloud.Limits, conn *dial.Conn, a *alarm.Alarm, memory *publisherMemory, accepted func()) *publisher {
	limits.InFlight = min(cmp.Or(limits.InFlight, window.MaxCount), conn.ReceiveMaximum, window.MaxCount)
	limits.PacketSize = min(cmp.Or(limits.PacketSize, link.MaxPacketSize), conn.MaxPacketSize)
	limits.NoRetain = limits.NoRetain || !conn.Retain
	memory.retained.Limits = limits
	slack := time.Duration(conn.Slack)
	options := window.Options{Limits: limits, FirstTimeout: slack*env.timing.dial + 4*conn.RoundTrip, LeastTimeout: slack * env.timing.silence}
	return &publisher{
		env: env, conn: conn, alarm: a, limits: limits, accepted: accepted,
		window: window.New[origin](options, &memory.window), retained: &memory.retained,
	}
}

// publish sends m, which was made from record if that is not nil. It returns a
// refusal, and sends nothing, if the broker is sure to refuse m.
func (p *publisher) publish(m *message.Message, record *buffer.Record, from origin, now time.Time) *link.Refusal {
	changed := mend(m)
	if changed && !p.mended {
		p.mended = true
		p.env.Log.Warn("changed a message's properties, since a broker may close the connection on them", "topic", m.Topic)
	}
	size := p.conn.PacketSize(m)
	refusal := vet(m, size, &p.limits)
	if refusal == nil && p.refuse != nil && record != nil {
		refusal = p.refuse(m.Topic, p.conn.Version())
	}
	if refusal != nil {
		return refusal
	}
	from.ofDevice = record != nil && !record.Own
	if p.commands != nil && from.ofDevice {
		from.outgoing = p.commands.Sending(m, record)
	}
	if m.Retain {
		p.retained.Retained(m.Topic, now)
	}
	id, err := p.conn.Publish(m)
	if err == nil { // otherwise the link is down, and the session is about to find out
		p.window.Add(id, from, size, now)
	}
	if from.alone {
		p.pingAnswered = p.conn.Ping() // its answer tells a broker that ignores the message from a dead link
	}
	return nil
}

// takeAcks hands out the answers that have come, and reports whether there were any.
func (p *publisher) takeAcks(now time.Time) bool {
	p.acks = p.conn.Acks(p.acks)
	for _, ack := range p.acks {
		sent, ok := p.window.Remove(ack.ID, now)
		if !ok {
			continue
		}
		if sent.Of.outgoing != nil {
			p.commands.Answered(sent.Of.outgoing, ack)
		}
		if ack.Refusal == nil {
			p.delivered = p.delivered || sent.Of.ofDevice
			p.accepted()
		}
		sent.Of.owner.answered(sent, ack.Refusal, now)
	}
	p.env.rtt.Store(int64(p.window.SmoothRTT))
	return len(p.acks) > 0
}

// sendingAlone reports whether a message that may end the connection is in flight. Nothing may join it.
func (p *publisher) sendingAlone() bool { return p.window.Count > 0 && p.window.Sent()[0].Of.alone }

// isRationed reports whether the broker limits how often e's topic is retained.
func (p *publisher) isRationed(e *entry) bool {
	return p.limits.RetainedGap > 0 && e.Retain && !e.replaced && !p.limits.NoRetain && !e.batched
}

// mayRetain reports whether an upstream topic's turn has come, and otherwise sets the alarm for it.
func (p *publisher) mayRetain(topic string, now time.Time) bool {
	next := p.retained.NextRetained(topic)
	if now.Before(next) {
		p.alarm.Set(next)
	}
	return !now.Before(next)
}

// mayTry reports whether there is room to try a refused entry. One that may cost the connection waits until nothing else is in flight.
func (p *publisher) mayTry(e *entry, alone bool, now time.Time) bool {
	if alone && p.window.Count > 0 {
		p.reserving = true
		return false
	}
	return p.window.WithinLimits(now) && p.window.Fits(2*e.size()) && (!p.isRationed(e) || p.mayRetain(e.upstreamTopic(), now))
}

func (p *publisher) beginTurn() { p.reserved, p.reserving = p.reserving, false }

// endTurn is told whether all that waited was sent.
func (p *publisher) endTurn(drained bool, now time.Time) {
	if p.reserved && !p.reserving {
		p.alarm.Set(now) // for the lanes that waited
	}
	p.warnOfLimits(drained, now)
}

// warnOfLimits warns when a limit of the broker's, and not the link, has been setting the pace.
func (p *publisher) warnOfLimits(drained bool, now time.Time) {
	windowFull := p.window.Count >= p.limits.InFlight && p.limits.InFlight < window.MaxCount
	switch {
	case drained:
		if !p.limitedAt.IsZero() {
			p.env.warnings.Clear(status.WindowLimited, status.RateLimited)
		}
		p.limitedAt = time.Time{}
	case !windowFull && !now.Before(p.window.NextSend):
	case p.limitedAt.IsZero():
		p.limitedAt = now
	case now.Sub(p.limitedAt) < p.env.timing.limitedAfter:
	case windowFull:
		p.limitedAt = now
		p.env.warnings.Raise(status.WindowLimited, `the backlog drains at about %.0f publishes a second, because only %d may be in flight; raise the broker's Receive Maximum (Mosquitto: max_inflight_messages), or set format = "batch"`,
			float64(p.limits.InFlight)/p.window.SmoothRTT.Seconds(), p.limits.InFlight)
	default:
		p.limitedAt = now
		p.env.warnings.Raise(status.RateLimited, `the backlog drains at the limit of %g publishes a second; format = "batch" carries many messages in each`, p.limits.Rate)
	}
}

var errIgnored = dial.Failed(dial.TimedOut, "the broker answers, but does not acknowledge a message")

// watch returns an error once the oldest publish is overdue, and otherwise sets the alarm for that.
func (p *publisher) watch(now time.Time) error {
	w := p.window
	p.env.inFlight.Store(int64(w.Count))
	if now.Before(w.NextSend) {
		p.alarm.Set(w.NextSend)
	}
	if w.Count == 0 {
		p.conn.SetPingTimeout(3 * w.Timeout(0)) // a modem that sleeps is slow to wake
		return nil
	}
	p.conn.SetPingTimeout(3 * w.Timeout(w.Sent()[0].Size))
	deadline, ignored := w.Deadline(p.conn.Heard(), p.sendingAlone() && p.pingAnswered())
	if !now.Before(deadline) && !ignored {
		deadline, _ = w.Deadline(p.conn.Progress(), false)
	}
	switch {
	case now.Before(deadline):
		p.alarm.Set(deadline)
		return nil
	case ignored:
		return errIgnored
	}
	return link.ErrSilent
}
