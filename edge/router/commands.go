package router

import (
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/returning"
	"github.com/pulsegate/pulsegate/edge/session"
)

// confirmation is owed to the bridge for a command that has been published.
type confirmation struct {
	after  journal.SyncPoint
	held   *returning.Command
	kept   *kept.Message // nil if no queue has it
	stored func(error)
}

// Load reads which subscribers the last stop cut off, and the commands that wait for them.
// known names the devices of earlier runs. It comes before any command.
func (q *Injector) Load(known []string) error {
	r := q.Router
	q.returning = returning.List{Journal: r.Journal, Timers: r.Timers, Missed: q.reportMissed, Retains: r.Retained.Holds}
	return q.returning.Load(known)
}

// Command publishes a message from the upstream. One that nobody gets is reported.
func (q *Injector) Command(c *downlink.Command) {
	q.add(injection{Message: c.Message, Origin: Origin{command: c}})
}

func (q *Injector) tryCommand(m *injection) (Outcome, error) {
	from := Origin{command: m.command, Account: q.Ledger.Account(upstreamOwner)}
	switch {
	case !q.Admits(m.Topic):
		q.Router.Log.Warn("a command's topic cannot be published to here", "topic", m.Topic)
		return Outcome{}, nil
	case m.Retain && q.HoldsUp(from.Account):
		return Outcome{}, buffer.ErrBusy // as a device would wait; otherwise it would not be retained
	case m.held == nil && !m.Retain:
		m.held = q.returning.Hold(&m.Message, m.command.Upstream, q.Router.Sessions.HasSubscribers(m.Topic))
	}
	return q.Router.Publish(&m.Message, &Route{Topic: m.Topic}, from)
}

func (q *Injector) commandPublished(m *injection, result Outcome, err error) {
	c := m.command
	c.Published()
	if err != nil {
		return // the store has closed, and the upstream still has the command
	}
	switch {
	case result.receivers > 0 || m.held != nil || c.Quiet:
	case c.Missed != nil:
		c.Missed()
	default:
		q.reportMissed(c.Upstream, c.Topic)
	}
	due := confirmation{held: m.held, kept: result.kept, stored: c.Stored}
	after := q.Router.Journal.AwaitIf(c.QoS > 0 || c.Retain) // also for the bridge's record of it
	if c.QoS > 0 && (result.Unsynced || m.held != nil) {
		due.after = after
	}
	q.unconfirmed.Push(due)
}

// confirm needs no disk for a command that all its receivers have acknowledged.
func (q *Injector) confirm() {
	for j := q.Router.Journal; q.unconfirmed.Len() > 0; {
		due := q.unconfirmed.Front()
		taken := j.Failing() && (due.held == nil || due.held.Done()) && (due.kept == nil || due.kept.Deliveries == 0)
		if !j.Synced(due.after) && !taken {
			if j.Settled(due.after) {
				due.stored(buffer.ErrUnavailable)
			}
			return
		}
		q.unconfirmed.Pop().stored(nil)
	}
}

func (q *Injector) reportMissed(upstream, local string) {
	q.Store.Report(downlink.NoSubscriber(q.Router.Timers.Stamp(), upstream, local))
}

// Subscribed gives a new subscription the commands that have waited for it since the start.
// key is its filter as the client gave it, which for a shared one has a prefix.
func (q *Injector) Subscribed(s *session.Session, sub *session.Subscription, key, filter string) {
	if !q.Router.comesDown(filter) {
		return
	}
	name := s.Device
	if key != filter {
		name = key // any member of a shared subscription will do
	}
	q.returning.Subscribed(name, filter, s.Stored(), func(m *kept.Message) {
		if s.MayReceive(m.Topic) && !m.Expired(q.Router.Timers) {
			sub.Deliver(m, false)
		}
	})
}
