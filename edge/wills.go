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
	work     map[*ledger.Account]int // in this round, by group
	late     map[*ledger.Account]*fifo.Queue[injection]
	ofDevice map[*ledger.Account]int // how many are late
}

func newWills() wills {
	return wills{map[*ledger.Account]int{}, map[*ledger.Account]*fifo.Queue[injection]{}, map[*ledger.Account]int{}}
}

// mustWait reports whether a device's next will would be late. Its CONNECT then
// waits too, so that nothing from a connection overtakes the will of the last.
func (w *wills) mustWait(a *ledger.Account) bool {
	return w.ofDevice[a] > 0 || w.work[a.Group()] >= willWorkPerRound
}

// A will that waits keeps its session in memory too.
func waitingWillMemory(m *message.Message) int64 { return kept.MemoryOf(m) + 1<<10 }

func (b *Broker) injectWill(s *session.Session, m message.Message) {
	w, a := &b.wills, s.Account()
	a.Add(ledger.SessionMemory, waitingWillMemory(&m))
	will := injection{Message: m, willOf: s, account: a}
	if !w.mustWait(a) {
		b.publishWill(will)
		return
	}
	if w.late[a.Group()] == nil {
		w.late[a.Group()] = new(fifo.Queue[injection])
	}
	w.late[a.Group()].Push(will)
	w.ofDevice[a]++
}

// publishWill counts the work beforehand, since a busy store may put it off.
func (b *Broker) publishWill(will injection) {
	b.wills.work[will.account.Group()] += b.sessions.Subscribers(will.Topic)
	b.inject(will)
}

// publishLateWills ends a round's wills, and gives the next its own allowance.
func (b *Broker) publishLateWills() {
	w := &b.wills
	for group, late := range w.late {
		for late.Len() > 0 && w.work[group] < willWorkPerRound && !b.journal.Busy() {
			will := late.Pop()
			w.ofDevice[will.account]--
			if w.ofDevice[will.account] == 0 {
				delete(w.ofDevice, will.account)
			}
			b.publishWill(will)
		}
		if late.Len() == 0 {
			delete(w.late, group)
		}
	}
	clear(w.work)
}

// hasLateWills reports whether publishLateWills has work that it can do now.
func (b *Broker) hasLateWills() bool { return len(b.wills.late) > 0 && !b.journal.Busy() }
