package edge

import (
	"cmp"
	"hash/maphash"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/edge/session"
)

// origin says where a message comes from.
type origin struct {
	session      *session.Session // the publisher's, or the one whose will it is
	account      *ledger.Account  // nil for the gateway's own
	upstreamOnly bool             // local subscribers have had it
	packetID     uint16           // if a client waits for an acknowledgement
	command      *downlink.Command
	report       buffer.Receipt // if the buffer has it already
}

// outcome is what became of a published message.
type outcome struct {
	receivers int
	congested *session.Session // a receiver that the outgoing rate keeps from catching up
	unsynced  bool             // it is not safe until the next sync
	receipt   buffer.Receipt   // set if the upstream can make it safe without the disk
	kept      *kept.Message    // the copy that queues hold
}

var senderSeed = maphash.MakeSeed()

func senderOf(device string) uint32 { return uint32(maphash.String(senderSeed, device)) | 1 }

func (b *Broker) upstreamRoute(name string) topicRoute {
	route := topicRoute{name: name}
	if b.settings.Route != nil {
		route.lane, route.upstream = b.settings.Route(name)
	}
	return route
}

// publish is the one path of every message. It first gathers all that the
// message changes on disk into one Change, and only if the store takes that does
// it change anything in memory. m's payload is copied if it is kept.
func (b *Broker) publish(m *message.Message, route *topicRoute, from origin) (outcome, error) {
	change := &b.change
	change.Reset()
	if route.upstream {
		sender := buffer.Sender{Device: from.account.Device}
		if from.account.Shared {
			sender.Group = from.account.Source
		}
		change.Append(route.lane, sender, b.timers.Now, m)
	}
	exactlyOnce := m.QoS == 2 && from.packetID != 0 && from.session.Stored()
	if exactlyOnce {
		from.session.PlanReceive(change, from.packetID)
	}
	retain, err := b.planRetain(m, from)
	if err != nil {
		return outcome{}, err
	}
	copied := retain.Message // made only if the message outlives this call
	keep := func() *kept.Message {
		if copied == nil {
			copied = kept.New(m, b.timers.Stamp())
		}
		if copied.Sender == 0 && from.account != nil {
			copied.Sender = senderOf(from.account.Device)
		}
		return copied
	}
	rows, bytes := 0, retain.Growth() // on disk
	if exactlyOnce || bytes > 0 {
		rows++
	}
	targets, visited := b.sessions.Targets(m, &route.matches, from.session)
	b.reader.work += visited
	defer clear(targets)
	if from.upstreamOnly || from.command != nil && from.command.Quiet {
		targets = nil
	}
	for i := range targets {
		if t := &targets[i]; t.QoS > 0 {
			t.Kept = keep()
			t.Session.Prepare(change, &t.Delivery)
			if t.Session.Stored() {
				rows++
			}
			exactlyOnce = exactlyOnce || t.QoS == 2 && t.Session.Stored()
		}
	}

	result := outcome{receivers: len(targets), unsynced: retain.Unsynced || !change.Empty()}
	needsDisk := retain.Unsynced || !change.OnlyAppends()
	if needsDisk && b.journal.Failing() && from.packetID != 0 {
		return outcome{}, buffer.ErrUnavailable
	}
	if from.command != nil {
		from.command.Record(change)
	}
	if !change.Empty() {
		if err := b.journal.Submit(change); err != nil {
			return outcome{}, err
		}
	}

	if !needsDisk {
		result.receipt = change.Receipt()
	}
	if rows > 0 && from.account != nil {
		from.account.AddUnwritten(rows, bytes)
	}
	if exactlyOnce && copied != nil {
		copied.Gate = b.journal.AwaitIf(true)
	}
	retain.Receipt = cmp.Or(change.Receipt(), from.report)
	b.retained.Apply(retain)
	if retain.Stands {
		result.receivers++ // whoever subscribes later
	}
	for i := range targets {
		t := &targets[i]
		sent := t.QoS == 0 && b.sendAtOnce(t.Session, m, &t.Delivery)
		if !sent {
			t.Kept = keep()
			t.Session.Enqueue(t.Delivery)
		}
	}
	for _, t := range targets {
		t.Session.Trim()
		if b.needsBackpressure(t.Session) {
			result.congested = t.Session
		}
	}
	result.kept = copied
	return result, nil
}

func (b *Broker) planRetain(m *message.Message, from origin) (retained.Plan, error) {
	if !m.Retain || from.upstreamOnly {
		return retained.Plan{}, nil
	}
	plan, err := b.retained.Plan(&b.change, m, from.account)
	if err == nil {
		return plan, nil
	}
	b.stats.noRetainedRoom = b.timers.Now
	if from.packetID != 0 {
		return plan, err
	}
	// Nobody can be told no, so the message goes on, and no stale value stays.
	b.log.Warn("a message was passed on but not retained", "topic", m.Topic, "reason", err)
	return plan, nil
}
