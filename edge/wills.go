package edge

import (
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
)

// A will is published outside its client's turn, and thousands may fall due at once,
// each for thousands of subscriptions. So in one round, the wills of a device or a
// group reach about this many, and the rest follow in later rounds.
const willWorkPerRound = 8192

// wills spreads those of each device or group over rounds.
type wills struct {
	injector *injector
	sessions *session.Table
	work     map[*ledger.Account]int // in this round, by group
	late     map[*ledger.Account]*fifo.Queue[injection]
	ofDevice map[*ledger.Account]int // how many are late
}

func newWills(injector *injector, sessions *session.Table) wills {
	return wills{injector, sessions, map[*ledger.Account]int{}, map[*ledger.Account]*fifo.Queue[injection]{}, map[*ledger.Account]int{}}
}

// mustWait reports whether a device's next will would be late. Its CONNECT then
// waits too, so that nothing from a connection overtakes the will of the last.
func (w *wills) mustWait(a *ledger.Account) bool {
	return w.ofDevice[a] > 0 || w.work[a.Group()] >= willWorkPerRound
}

// A will that waits keeps its session in memory too.
func waitingWillMemory(m *message.Message) int64 { return kept.MemoryOf(m) + 1<<10 }

func (w *wills) add(s *session.Session, m message.Message) {
	a := s.Account()
	a.Add(ledger.SessionMemory, waitingWillMemory(&m))
	will := injection{Message: m, willOf: s, account: a}
	if !w.mustWait(a) {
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
func (w *wills) publish(will injection) {
	w.work[will.account.Group()] += w.sessions.Subscribers(will.Topic)
	w.injector.add(will)
}

// publishLate ends a round's wills, and gives the next its own allowance.
func (w *wills) publishLate() {
	for group, late := range w.late {
		for late.Len() > 0 && w.work[group] < willWorkPerRound && !w.injector.journal.Busy() {
			will := late.Pop()
			w.ofDevice[will.account]--
			if w.ofDevice[will.account] == 0 {
				delete(w.ofDevice, will.account)
			}
			w.publish(will)
		}
		if late.Len() == 0 {
			delete(w.late, group)
		}
	}
	clear(w.work)
}

// haveLate reports whether publishLate has work that it can do now.
func (w *wills) haveLate() bool { return len(w.late) > 0 && !w.injector.journal.Busy() }
