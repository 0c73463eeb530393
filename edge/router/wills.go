package router

import (
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
)

// A will is published outside its client's turn, and thousands may fall due at once,
// each for thousands of subscriptions. So in one round, the wills of a device or a
// group take about this much work, and the rest follow in later rounds.
const willWorkPerRound = 8192

// Wills spreads those of each device or group over rounds.
type Wills struct {
	injector *Injector
	work     map[*ledger.Account]int // in this round, by group
	late     map[*ledger.Account]*fifo.Queue[injection]
	ofDevice map[*ledger.Account]int // how many are late
}

// NewWills publishes through injector.
func NewWills(injector *Injector) *Wills {
	return &Wills{injector, map[*ledger.Account]int{}, map[*ledger.Account]*fifo.Queue[injection]{}, map[*ledger.Account]int{}}
}

// MustWait reports whether a device's next will would be late. Its CONNECT then
// waits too, so that nothing from a connection overtakes the will of the last.
func (w *Wills) MustWait(a *ledger.Account) bool {
	return w.ofDevice[a] > 0 || w.work[a.Group()] >= willWorkPerRound
}

// A will that waits keeps its session in memory too.
func waitingWillMemory(m *message.Message) int64 { return kept.MemoryOf(m) + 1<<10 }

// Add publishes the will of s, now or in a later round.
func (w *Wills) Add(s *session.Session, m message.Message) {
	a := s.Account()
	a.Add(ledger.SessionMemory, waitingWillMemory(&m))
	will := injection{Message: m, Origin: Origin{Session: s, Account: a}}
	if !w.MustWait(a) {
		w.publish(will)
		return
	}
	if w.late[a.Group()] == nil {
		w.late[a.Group()] = new(fifo.Queue[injection])
	}
	w.late[a.Group()].Push(will)
	w.ofDevice[a]++
}

// publish counts the work beforehand, since a busy store may put it off.
func (w *Wills) publish(will injection) {
	w.work[will.Account.Group()] += w.injector.Router.Sessions.Work(will.Topic)
	w.injector.add(will)
}

// PublishLate ends a round's wills, and gives the next its own allowance.
func (w *Wills) PublishLate() {
	for group, late := range w.late {
		for late.Len() > 0 && w.work[group] < willWorkPerRound && !w.injector.Router.Journal.Busy() {
			will := late.Pop()
			w.ofDevice[will.Account]--
			if w.ofDevice[will.Account] == 0 {
				delete(w.ofDevice, will.Account)
			}
			w.publish(will)
		}
		if late.Len() == 0 {
			delete(w.late, group)
		}
	}
	clear(w.work)
}

// HaveLate reports whether PublishLate has work that it can do now.
func (w *Wills) HaveLate() bool { return w.Waiting() && !w.injector.Router.Journal.Busy() }

// Waiting reports whether any will is late.
func (w *Wills) Waiting() bool { return len(w.late) > 0 }
