package buffer

import (
	"encoding/json"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Report puts a verdict or an event into the priority lane. Reports have room
// of their own, so a full backlog does not stop them. It never waits.
func (s *Store) Report(r report.Report) {
	body, id := reportBody(r), ""
	s.memory.locked(func() { id = s.memory.addReport(body) })
	if s.options.OnReport != nil {
		s.options.OnReport(r, id)
	}
}

// NoteDropped counts messages that were given up elsewhere, and that were
// received between from and to. They are reported in a dropped event.
// If they were one device's, it is named; the event names the one that lost most.
func (s *Store) NoteDropped(device, cause string, count int64, from, to clock.Stamp) {
	s.memory.locked(func() { s.memory.noteDropped(cause, device, disk.Drops{Count: count, From: from, To: to}) })
}

func reportBody(r report.Report) []byte {
	fields, _ := json.Marshal(r) // cannot fail on these types
	return append([]byte{batch.KindReport}, fields...)
}

// addReport returns the report's id, which is empty if it was not kept.
func (m *memory) addReport(body []byte) string {
	now := m.clock.Stamp()
	switch {
	case m.closed || m.readOnly:
	case m.failure != nil && m.lanes.unwritten() > m.quota.Memory+m.quota.Reports:
		m.noteDropped(drops.DiskFailing, "", disk.OneDrop(now))
	case m.reportsFull():
		m.noteDropped(drops.ReportsFull, "", disk.OneDrop(now))
	default:
		return m.add(Priority, now, body).String()
	}
	return ""
}

func (m *memory) reportsFull() bool {
	l, q := &m.lanes[Priority], &m.quota
	return l.Bytes > q.Reports && m.logBytes() > q.Room+q.Retained+q.Reports && l.Waiting > 0
}

// announcement is an event of the Store's own that OnReport has yet to hear of.
type announcement struct {
	report report.Report
	id     string
}

// addEvent is for the Store's own events. They are few, and must not be dropped in their turn.
func (m *memory) addEvent(event *report.Event[clock.Stamp]) {
	a := announcement{report: report.Report{Event: event}}
	if !m.readOnly {
		a.id = m.add(Priority, m.clock.Stamp(), reportBody(a.report)).String()
	}
	m.announcements, m.ledgerStale = append(m.announcements, a), true
	m.noteWrite(true) // the ledger's totals have changed with it
	m.wakeCommitter()
}

func (m *memory) reportDrops() {
	if !m.readOnly {
		for _, event := range m.drops.Events() {
			m.addEvent(event)
		}
	}
}

func (s *Store) announce() {
	m := s.memory.lock()
	announcements := m.announcements
	m.announcements = nil
	m.mu.Unlock()
	for _, a := range announcements {
		if e := a.report.Event; e.Type == report.Limited {
			s.committer.files.Log.Warn(e.Message, "device", e.Device)
		}
		if s.options.OnReport != nil {
			s.options.OnReport(a.report, a.id)
		}
	}
}
