package buffer

import (
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// catchUp stands in for the limits after a start or a new max_size. The writer
// may then need hundreds of commits to count a full backlog, and to thin it.
type catchUp struct {
	ceiling int64            // the backlog may keep its size, so that nobody waits for the thinning
	added   map[Sender]int64 // bytes at QoS 1 and 2; nil once the writer has caught up
}

func (m *memory) beginCatchUp() {
	m.catchUp = catchUp{ceiling: m.logBytes() + m.quota.Commit, added: map[Sender]int64{}}
}

func (m *memory) chargeSender(sender Sender, bytes int64) {
	m.limits.Take(sender, bytes)
	if m.catchUp.added != nil {
		m.catchUp.added[sender] += bytes
	}
}

// admitSender decides on QoS 1 and 2 by the sender's weight.
func (m *memory) admitSender(sender Sender, need int64) error {
	if m.catchUp.added[sender] > share.Quiet(m.quota.Room) && m.logBytes() > share.Lone(m.quota.ThinTo()) {
		return fmt.Errorf("%w: %s may have taken its share, which is still being counted", ErrFull, describe(sender))
	}
	limit := m.limits.Tightest(sender)
	if limit.Pending+need <= limit.Left {
		return nil
	}
	drained := m.lanes.waiting() == 0 && m.lanes.untrimmed()
	mayCompress := limit.Pending > 0 && need <= limit.Left
	hasGivenBack := limit.Pending < 0 && m.unwritten() > 0
	if drained || mayCompress || hasGivenBack {
		m.wanted = max(m.wanted, need) // a commit will tell
		return ErrBusy
	}
	if m.lanes.untrimmed() {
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
