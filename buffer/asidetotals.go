package buffer

import (
	"cmp"

	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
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

// admission is how a dead letter is kept.
type admission uint8

const (
	dropped admission = iota // or refused, with an error
	copied
	referred // its content stays in the log for now
)

// admitAside takes the lock itself. So that a failing disk does not stop the lane once
// memory runs short, what nobody was promised is dropped, and what the log has is not copied.
func (m *memory) admitAside(r *Record) (admission, error) {
	defer m.lock().mu.Unlock()
	l, waiting, how := &m.lanes[r.Lane], m.unwrittenAsideBytes(), copied
	switch {
	case m.closed || m.readOnly:
		return dropped, ErrUnavailable
	case waiting < m.quota.Memory:
	case m.failure != nil && r.thinnable():
		m.noteDropped(drops.DiskFailing, r.Device, disk.OneDrop(r.Received))
		return dropped, nil
	case m.failure == nil || waiting >= 3*m.quota.Memory:
		m.hurry()
		return dropped, cmp.Or(m.failure, ErrBusy)
	case r.logged > l.Acked && r.logged <= l.MemoryStart():
		how = referred
	}
	if r.logged > l.Acked {
		m.keepOnDisk(r.Lane, r.logged)
	}
	return how, nil
}

// referrer is a chunk that has references.
type referrer struct {
	queue string
	chunk aside.Chunk
}

// noteRefs follows a chunk that has references, as it comes or goes.
func (m *memory) noteRefs(r referrer, comes bool) {
	if comes {
		m.aside.referrers[r] = true
	} else {
		delete(m.aside.referrers, r)
	}
	for i, first := range r.chunk.FirstRef {
		l := &m.lanes[i]
		switch {
		case first == 0:
		case comes:
			l.Needed = min(cmp.Or(l.Needed, first), first)
		case first == l.Needed:
			l.Needed = m.aside.firstReferrer(i).chunk.FirstRef[i]
		}
	}
}

// firstReferrer returns the one that holds back a lane's trimming, or zero.
func (a *asideTotals) firstReferrer(lane int) (first referrer) {
	for r := range a.referrers {
		if at, least := r.chunk.FirstRef[lane], first.chunk.FirstRef[lane]; at != 0 && (least == 0 || at < least) {
			first = r
		}
	}
	return first
}
