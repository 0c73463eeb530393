package router

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/returning"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Injector publishes, in order, the messages that no connection sends: wills, commands
// from the upstream and reports. Nobody could be held back for them, so they wait in
// memory while the store is busy.
type Injector struct {
	Router *Router
	Store  *buffer.Store
	Ledger *ledger.Ledger
	// Admits reports whether a command may have that topic.
	Admits func(topic string) bool
	// HoldsUp reports whether an account must wait until its rows are on disk.
	HoldsUp func(*ledger.Account) bool
	// Dropped counts a message that is lost.
	Dropped func(cause, device string, received clock.Stamp)

	waiting     fifo.Queue[injection]
	unconfirmed fifo.Queue[confirmation]
	returning   returning.List
}

// injection is a report, unless it is a will or a command.
type injection struct {
	message.Message
	Origin
	held *returning.Command // set if a command also waits for a subscriber that is expected back
}

func (m *injection) isWill() bool   { return m.Session != nil }
func (m *injection) isReport() bool { return !m.isWill() && m.command == nil }

// Report publishes one of the gateway's reports locally. receipt is zero unless the buffer has it.
func (q *Injector) Report(m message.Message, receipt buffer.Receipt) {
	q.add(injection{Message: m, Origin: Origin{report: receipt}})
}

func (q *Injector) add(m injection) {
	q.waiting.Push(m)
	q.Resume()
}

// Waiting reports whether anything has yet to be published.
func (q *Injector) Waiting() bool { return q.waiting.Len() > 0 }

// Resume publishes what waits, as far as the store allows, and sends the confirmations that are due.
func (q *Injector) Resume() {
	for q.Waiting() {
		result, err := q.try(q.waiting.Front())
		if errors.Is(err, buffer.ErrBusy) {
			break
		}
		switch m := q.waiting.Pop(); {
		case m.isWill():
			m.Account.Add(ledger.SessionMemory, -waitingWillMemory(&m.Message))
		case m.command != nil:
			q.commandPublished(&m, result, err)
		}
	}
	q.confirm()
}

func (q *Injector) try(m *injection) (Outcome, error) {
	switch {
	case m.isWill():
		return q.tryWill(m)
	case m.command != nil:
		return q.tryCommand(m)
	}
	return q.Router.Publish(&m.Message, &Route{Topic: m.Topic}, m.Origin)
}

func (q *Injector) tryWill(m *injection) (Outcome, error) {
	route := q.Router.RouteOf(m.Topic)
	result, err := q.Router.Publish(&m.Message, &route, m.Origin)
	if err == nil || errors.Is(err, buffer.ErrBusy) || !route.Upstream {
		return result, err
	}
	// Nobody can send a will again, so at least the local subscribers get it.
	route.Upstream = false
	result, err = q.Router.Publish(&m.Message, &route, m.Origin)
	if err == nil {
		q.Dropped("will_not_buffered", m.Account.Device, q.Router.Timers.Stamp())
	}
	return result, err
}

// Abandon gives up on what a failing disk leaves unpublished.
func (q *Injector) Abandon() {
	for q.Waiting() {
		m := q.waiting.Pop()
		if m.command != nil {
			m.command.Published()
		}
	}
}
