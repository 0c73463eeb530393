package buffer

import (
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// asideTotals counts what is set aside.
type asideTotals struct {
	count, bytes int64
	bySender     map[Sender]int64 // bytes
	thinnable    map[Sender]int64 // messages
	referrers    map[referrer]bool
}

func (m *memory) chargeAside(queue string, chunk aside.Chunk, sign int64) {
	a, sender, cost := &m.aside, chunk.Sender.Value(), sign*chunk.Cost(queue)
	a.count, a.bytes = a.count+sign*int64(chunk.Count), a.bytes+cost
	addTo(a.bySender, sender, cost)
	addTo(a.thinnable, sender, sign*int64(chunk.Thinnable))
	m.limits.Take(sender, cost)
	if chunk.HasRefs() {
		m.noteRefs(referrer{queue, chunk}, sign > 0)
	}
}

func addTo(totals map[Sender]int64, sender Sender, n int64) {
	totals[sender] += n
	if totals[sender] == 0 {
		delete(totals, sender)
	}
}

// asideExcess returns the cause for which a sender's dead letters should be thinned, if they
// should. A device's QoS 0 leaves room for QoS 1 and 2, and reports keep to their own room.
func (m *memory) asideExcess(sender Sender) (cause string) {
	held, limit := m.aside.bySender[sender], m.limits.Tightest(sender)
	switch {
	case m.aside.thinnable[sender] == 0:
	case sender == gateway && held > m.quota.Reports:
		return drops.ReportsFull
	case limit.Left-limit.Pending < held/16:
		return drops.Full
	}
	return ""
}

// sendersInExcess returns some of those for which asideExcess has a cause.
func (m *memory) sendersInExcess(most int) (senders []Sender) {
	if m.limits == nil {
		return nil
	}
	for sender := range m.aside.thinnable {
		if len(senders) < most && m.asideExcess(sender) != "" {
			senders = append(senders, sender)
		}
	}
	return senders
}

// admitSender decides on QoS 1 and 2 while the backlog is more than half full.
func (m *memory) admitSender(sender Sender, need int64) error {
	limit := m.limits.Tightest(sender)
	if limit.Pending+need <= limit.Left {
		return nil
	}
	drained := m.lanes[Priority].Waiting+m.lanes[Normal].Waiting == 0 && m.untrimmed()
	if drained || limit.Pending > 0 && need <= limit.Left || limit.Pending < 0 && m.unwritten() > 0 {
		m.wanted = max(m.wanted, need) // a commit will tell
		return ErrBusy
	}
	if m.untrimmed() {
		m.schedule.CleanBy(time.Now().Add(time.Second))
		m.reschedule()
	}
	m.noteHeldBack(limit.Of, "its QoS 1 and 2 messages for the upstream are refused")
	return fmt.Errorf("%w: %s has taken its share", ErrFull, describe(limit.Of))
}

func describe(sender Sender) string {
	if sender.Device == "" {
		return "the group of " + sender.Group
	}
	return sender.Device
}

// noteHeldBack names a sender in the warning and, at most once an hour, in an event.
func (m *memory) noteHeldBack(sender Sender, consequence string) {
	const maxNamed = 32 // in an hour: if more are held back, the backlog is simply full
	h, now := &m.health, time.Now()
	h.lastFull, h.heldBack, h.heldBackAt = now, sender, now
	if now.Sub(h.namedSince) >= time.Hour {
		h.named, h.namedSince = map[Sender]bool{}, now
	}
	if h.named[sender] || len(h.named) >= maxNamed || m.reportsFull() {
		return
	}
	h.named[sender] = true
	m.addEvent(&report.Event[clock.Stamp]{
		Type: report.Limited, Time: m.clock.Stamp(), Device: sender.Device, Cause: drops.Full,
		Message: fmt.Sprintf("the buffer is nearly full, and %s is among those that take most of it: %s", describe(sender), consequence),
	})
}
