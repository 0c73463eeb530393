package session

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Will is published when a connection ends without DISCONNECT.
type Will struct {
	message.Message
	Delay     time.Duration
	Keepalive time.Duration // of the connection that left it
	Identity  string        // of that connection's pre-shared key

	rowSize  int64 // zero unless it is stored to wait out its delay
	restored bool  // its client was connected when the gateway crashed
}

// Memory returns what w takes, with its record. It is zero for no will.
func (w *Will) Memory() int64 {
	const overhead = 384
	if w == nil {
		return 0
	}
	return kept.MemoryOf(&w.Message) + overhead
}

func (s *Session) setWill(w *Will) {
	s.charge(w.Memory()-s.Will.Memory(), 0)
	s.Will = w
}

func (s *Session) publishWill() {
	will := s.Will
	s.CancelWill()
	if will != nil && s.table.Policy.MayPublish(s.Client(), will.Topic) {
		s.table.PublishWill(s, will.Message)
	}
}

// CancelWill forgets s's will, if it has one.
func (s *Session) CancelWill() {
	w, t := s.Will, s.table
	switch {
	case w == nil:
		return
	case w.rowSize > 0:
		s.deleteRow(willRow(s.number), w.rowSize)
	case w.restored:
		t.wills.disconnected(s)
		t.restored[w.Topic] = slices.DeleteFunc(t.restored[w.Topic], func(other *Session) bool { return other == s })
		if len(t.restored[w.Topic]) == 0 {
			delete(t.restored, w.Topic)
		}
	}
	s.setWill(nil)
}

// RevokeWill is CancelWill for a client that is no longer trusted, and so not expected back.
func (s *Session) RevokeWill() {
	s.CancelWill()
	if r := s.table.wills.records[s.willID()]; r != nil {
		r.linger = 0
		r.remove()
	}
}

// cancelRestoredWills is for a device that is back under another client id. Its
// old will would otherwise say that it is gone.
func (s *Session) cancelRestoredWills() {
	for _, old := range slices.Clone(s.table.restored[s.Will.Topic]) {
		if old.Device == s.Device || old.Will.Retain && old.account.Source == s.account.Source {
			old.CancelWill()
		}
	}
}

// storeDelayedWill keeps a will that is waiting out its delay, if there is room.
func (s *Session) storeDelayedWill() {
	row := message.Append(field.AppendUvarints(nil, uint64(s.Will.Delay/time.Millisecond)), &s.Will.Message)
	size := int64(len(row) + ledger.RowOverhead)
	err := s.checkRow(size)
	if err == nil {
		s.Will.rowSize = size
		s.charge(0, size)
		s.table.Journal.State.Put(buffer.Sessions, willRow(s.number), row)
	}
}
