package router

import (
	"cmp"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/edge/session"
)

// publication is one message on its way through Publish, whose steps follow in order.
type publication struct {
	message     message.Message
	from        Origin
	retain      retained.Plan
	targets     []session.Target
	kept        *kept.Message // made only if the message outlives Publish
	rows        int           // that it adds to the tables
	exactlyOnce bool          // a stored session sends or gets it at QoS 2
}

// planStorage plans the copy for the upstream, the publisher's QoS 2 state and the retained value.
func (r *Router) planStorage(p *publication, route *Route) (err error) {
	m, from := &p.message, &p.from
	if route.Upstream {
		sender := buffer.Sender{Device: from.Account.Device}
		if from.Account.Shared {
			sender.Group = from.Account.Source
		}
		r.change.Append(route.lane, sender, r.Timers.Now, m)
	}
	p.exactlyOnce = m.QoS == 2 && from.PacketID != 0 && from.Session.Stored()
	if p.exactlyOnce {
		from.Session.PlanReceive(&r.change, from.PacketID)
	}
	if m.Retain && !from.UpstreamOnly {
		p.retain, err = r.Retained.Plan(&r.change, m, from.Account)
		p.kept = p.retain.Message
	}
	if p.exactlyOnce || p.retain.Growth() > 0 {
		p.rows++
	}
	if err == nil {
		return nil
	}
	r.NotRetained()
	if from.PacketID != 0 {
		return err
	}
	// Nobody can be told no, so the message goes on, and no stale value stays.
	r.Log.Warn("a message was passed on but not retained", "topic", m.Topic, "reason", err)
	return nil
}

// planDeliveries plans those at QoS 1 and 2, which a stored session keeps on disk.
func (r *Router) planDeliveries(p *publication) {
	for i := range p.targets {
		t := &p.targets[i]
		if t.QoS == 0 {
			continue
		}
		t.Kept = r.keep(p)
		t.Session.Prepare(&r.change, &t.Delivery)
		if t.Session.Stored() {
			p.rows++
			p.exactlyOnce = p.exactlyOnce || t.QoS == 2
		}
	}
}

// submit hands the plans to the store.
func (r *Router) submit(p *publication) (Outcome, error) {
	change := &r.change
	result := Outcome{Unsynced: p.retain.Unsynced || !change.Empty()}
	needsDisk := p.retain.Unsynced || !change.OnlyAppends()
	if needsDisk && r.Journal.Failing() && p.from.PacketID != 0 {
		return Outcome{}, buffer.ErrUnavailable
	}
	if p.from.command != nil {
		p.from.command.Record(change)
	}
	if !change.Empty() {
		if err := r.Journal.Submit(change); err != nil {
			return Outcome{}, err
		}
	}
	if !needsDisk {
		result.Receipt = change.Receipt()
	}
	if p.rows > 0 && p.from.Account != nil {
		p.from.Account.AddUnwritten(p.rows, p.retain.Growth())
	}
	return result, nil
}

// deliver carries the plans out in memory. It cannot fail.
func (r *Router) deliver(p *publication, result *Outcome) {
	if p.exactlyOnce && p.kept != nil {
		p.kept.Gate = r.Journal.AwaitIf(true)
	}
	p.retain.Receipt = cmp.Or(r.change.Receipt(), p.from.report)
	r.Retained.Apply(p.retain)
	for i := range p.targets {
		t := &p.targets[i]
		sent := t.QoS == 0 && r.SendAtOnce(t.Session, p.message, &t.Delivery)
		if !sent {
			t.Kept = r.keep(p)
			t.Session.Enqueue(t.Delivery)
		}
	}
	for _, t := range p.targets {
		t.Session.Trim()
		if r.Congested(t.Session) {
			result.Congested = t.Session
		}
	}
	result.receivers, result.kept = len(p.targets), p.kept
	if p.retain.Stands {
		result.receivers++ // whoever subscribes later
	}
}

// keep returns the one copy of p's message.
func (r *Router) keep(p *publication) *kept.Message {
	if p.kept == nil {
		p.kept = kept.New(&p.message, r.Timers.Stamp())
	}
	if p.kept.Sender == 0 && p.from.Account != nil {
		p.kept.Sender = senderOf(p.from.Account.Device)
	}
	return p.kept
}
