package buffer

import (
	"encoding/json"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Submit applies c, and returns the Commit that will make it safe. It copies
// what it needs and never waits for the disk. Without Hurry, c is on disk or
// upstream within two seconds. An empty Change is a barrier.
//
// With an error, nothing of c is applied. ErrFull and ErrUnavailable refuse a
// Change that appends at QoS 1 or 2; a QoS 0 message that cannot be kept is
// counted and reported instead. ErrBusy comes with a Commit: submit again when
// that is done. Only a Change that appends, or puts into Queues, is ever busy.
func (s *Store) Submit(c *Change) (*Commit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dropCause, err := s.admit(c)
	if err == ErrBusy { //nolint:errorlint // admit does not wrap it
		s.hurry()
		s.group.joined = true
		return s.group, err
	}
	if err != nil {
		s.refused += int64(len(c.appends))
		return nil, err
	}
	awaited := len(c.appends)+len(c.edits) == 0
	for i := range c.appends {
		op := &c.appends[i]
		received := s.clock.StampAt(op.at)
		if dropCause != "" {
			s.noteDropped(dropCause, 1, received, received)
			continue
		}
		l := &s.lanes[op.lane]
		s.unwritten += l.add(l.nextID(), received, c.bytes(op.body))
		if !op.qos0 {
			awaited = true
			if s.group.owed++; s.group.owed == s.schedule.company && s.schedule.hurried {
				s.poke()
			}
		}
	}
	for _, op := range c.edits {
		s.edit(op.kind, op.key, c.bytes(op.value))
	}
	if awaited {
		s.commitSoon()
	}
	if len(c.appends) > 0 && dropCause == "" {
		s.noteAppend()
	}
	s.group.joined = true
	if s.schedule.sweep.IsZero() {
		s.sweepSoon()
	}
	return s.group, nil
}

// admit decides on c. If it gives a cause, c's messages are all QoS 0, and are dropped.
func (s *Store) admit(c *Change) (dropCause string, err error) {
	if s.closed || s.options.ReadOnly {
		return "", ErrUnavailable
	}
	var need int64
	qos0, retained, bulky := true, true, len(c.appends) > 0
	for i := range c.appends {
		op := &c.appends[i]
		need += int64(op.body.to - op.body.from)
		qos0, retained = qos0 && op.qos0, retained && op.retained
	}
	for i := range c.edits {
		bulky = bulky || c.edits[i].key.table == Queues && c.edits[i].kind != editDelete
	}
	unwritten := int64(s.unwritten)
	switch {
	case s.failure != nil && !qos0:
		return "", s.failure
	case s.failure != nil && unwritten-int64(s.unwrittenEdits)+need > s.quota.memory():
		return causeDiskFailing, nil
	case s.failure != nil || !bulky:
		return "", nil
	case unwritten >= s.quota.memory():
		return "", ErrBusy
	case need == 0:
		return "", nil
	}
	room := s.quota.room()
	if qos0 && retained {
		room += s.quota.retained()
	}
	used, fresh := s.logBytes(), unwritten-int64(s.unwrittenEdits)
	switch {
	case used+fresh+need <= room:
		return "", nil
	case need <= room && (used+need <= room || s.mayFree()):
		// Compressing, trimming or thinning may yet make room.
		s.wanted = max(s.wanted, need)
		return "", ErrBusy
	}
	s.turnedAway, s.unmet = time.Now(), need
	if s.quota.allowed > 0 {
		s.poke() // to look at the filesystem again
	}
	if qos0 {
		return causeFull, nil
	}
	return "", ErrFull
}

func (s *Store) mayFree() bool {
	return !s.thinnedOut || s.lanes[Priority].untrimmed() || s.lanes[Normal].untrimmed()
}

// edit takes one write to a table. The caller holds mu.
func (s *Store) edit(kind editKind, key stateKey, value []byte) {
	hadLazy := len(s.edits.lazy) > 0
	s.growEdits(s.edits.apply(kind, key, value))
	if kind != editPutLazy {
		s.commitSoon()
	} else if !hadLazy {
		s.wakeBy(s.edits.lazySince.Add(lazyAlone))
	}
}

func (s *Store) growEdits(grown int) {
	s.unwritten += grown
	s.unwrittenEdits += grown
}

// noteAppend wakes whoever deals with new records. The caller holds mu.
func (s *Store) noteAppend() {
	wake.Signal(s.appended)
	if s.schedule.sweep.IsZero() {
		s.sweepSoon()
	}
	if s.crowded() {
		s.poke()
	}
}

// Hurry says that somebody waits for the latest Commit, so it should start now.
func (s *Store) Hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hurry()
}

func (s *Store) hurry() {
	if !s.schedule.hurried {
		s.schedule.hurried = true
		s.poke()
	}
}

// Report puts a verdict or an event into the priority lane. Reports have room
// of their own, so a full backlog does not stop them. It never waits.
func (s *Store) Report(r report.Report) {
	body := reportBody(r)
	s.mu.Lock()
	id := s.addReport(body)
	s.mu.Unlock()
	if s.options.OnReport != nil {
		s.options.OnReport(r, id)
	}
}

func reportBody(r report.Report) []byte {
	fields, _ := json.Marshal(r) // cannot fail on these types
	return append([]byte{kindReport}, fields...)
}

// addReport returns the report's id, which is empty if it was not kept. The caller holds mu.
func (s *Store) addReport(body []byte) string {
	l, now, q := &s.lanes[Priority], s.clock.Stamp(), s.quota
	switch {
	case s.closed || s.options.ReadOnly:
		return ""
	case s.failure != nil && int64(s.unwritten-s.unwrittenEdits) > q.memory()+q.reports():
		s.noteDropped(causeDiskFailing, 1, now, now)
		return ""
	case s.reportsFull():
		s.noteDropped(causeReportsFull, 1, now, now)
		return ""
	}
	id := l.nextID()
	s.unwritten += l.add(id, now, body)
	s.noteAppend()
	return id.String()
}

// reportsFull needs mu.
func (s *Store) reportsFull() bool {
	l, q := &s.lanes[Priority], s.quota
	return l.bytes > q.reports() && s.logBytes() > q.room()+q.retained()+q.reports() && l.waiting > 0
}

// announcement is a report of the Store's own that OnReport has yet to hear of.
type announcement struct {
	report report.Report
	id     string
}

// reportLocked is Report for a caller that holds mu. Run tells OnReport.
func (s *Store) reportLocked(r report.Report) {
	s.announcements = append(s.announcements, announcement{r, s.addReport(reportBody(r))})
	s.poke()
}

func (s *Store) announce() {
	s.mu.Lock()
	announcements := s.announcements
	s.announcements = nil
	s.mu.Unlock()
	for _, a := range announcements {
		if s.options.OnReport != nil {
			s.options.OnReport(a.report, a.id)
		}
	}
}
