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
	bySender     map[Sender]int64
}

func (m *memory) chargeAside(queue string, chunk aside.Chunk, sign int64) {
	a, sender, cost := &m.aside, chunk.Sender.Value(), sign*chunk.Cost(queue)
	a.count, a.bytes = a.count+sign*int64(chunk.Count), a.bytes+cost
	a.bySender[sender] += cost
	if a.bySender[sender] == 0 {
		delete(a.bySender, sender)
	}
	m.limits.Take(sender, cost)
}

// nearShare reports whether a sender's dead letters should give up QoS 0, to leave room for its QoS 1 and 2.
func (m *memory) nearShare(sender Sender) bool {
	limit := m.limits.Tightest(sender)
	return limit.Left-limit.Pending < m.aside.bySender[sender]/16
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
