package bridge

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const refusedPrefix = "the broker will not take it: "

// refusalOf sorts a reason code.
func refusalOf(r *link.Refusal) *aside.Refusal {
	if r == nil {
		return nil
	}
	content := r.Code == link.TooLarge || r.Code == link.PayloadInvalid || r.Code == link.RetainUnsupported
	return &aside.Refusal{Reason: r.Error(), Foreseen: r.Foreseen, Content: content, Passing: passing(r)}
}

// passing reports whether a refusal is about the broker's state, and so says
// nothing about the message that met it.
func passing(r *link.Refusal) bool {
	switch r.Code {
	case link.NotAuthorized, link.TopicInvalid, link.TooLarge, link.PayloadInvalid, link.RetainUnsupported:
		return false
	}
	return r.Code > link.ImplementationSpecific
}

// refusalMemory is what is known of refused messages, from one connection to the next.
type refusalMemory struct {
	policy        *aside.Policy
	reports       *rate.Limiter
	released      *source // the queue that is being released
	retryRequests uint64  // the buffer's count, when its queues were last listed
}

func (m *refusalMemory) loadQueues(store *buffer.Store) {
	m.retryRequests = store.RetryRequests()
	for _, q := range store.AsideQueues() {
		m.policy.Load(q.Name, q.Device)
	}
}

// refusals sets messages aside as the policy says, and tells the operator.
type refusals struct {
	env     *environment
	gateway string
	alarm   *alarm.Alarm
	memory  *refusalMemory
	policy  *aside.Policy

	longRelease bool // the queue that is being released has more than was read
	explained   bool // a message that ends connections has been found, on this connection
}

// admit says whether an entry of l may pass the messages that are set aside.
func (r *refusals) admit(l *lane, e *entry) fate {
	if l.released {
		if r.policy.SeemsTooLarge(e.summary()) {
			return divertIt
		}
		return sendIt
	}
	switch action := r.policy.Admit(e.summary()); {
	case action == aside.Divert, action == aside.Wait && r.longRelease:
		return divertIt
	case action == aside.Wait, len(l.diverting) > 0 && l.diverting[e.Topic] > 0:
		return deferIt
	}
	return sendIt
}

// setAside is enqueue, and tells of a new refusal. Messages that only join one are merely counted.
func (r *refusals) setAside(e *entry, now time.Time) error {
	news := e.refusal != nil && (e.overtaken || !r.policy.Holds(e.Topic))
	err := r.enqueue(e, now)
	if news && err == nil {
		r.report(e, now)
		r.warn(e, *e.refusal)
	}
	return err
}

// enqueue puts an entry in its queue. The buffer may have no room for that now.
func (r *refusals) enqueue(e *entry, now time.Time) error {
	m, record := e.summary(), e.Record
	queue := r.policy.QueueFor(m, e.overtaken)
	record.Retain = record.Retain && !aside.IsOvertaken(queue)
	var reason string
	if e.refusal != nil {
		reason = e.refusal.Reason
	} else {
		reason = r.policy.Explain(m)
	}
	if err := r.env.Store.SetAside(queue, record, refusedPrefix+reason); err != nil {
		return err
	}
	r.policy.Added(queue, m, e.refusal, now)
	r.alarm.Set(now) // a round may be due
	return nil
}

func (r *refusals) report(e *entry, now time.Time) {
	allowed := r.memory.reports.AllowN(now, 1)
	if !allowed {
		return
	}
	r.env.Log.Warn("the broker will not take a message; it is set aside, and will be tried again", "id", e.ID, "topic", e.Topic, "reason", e.refusal.Reason)
	if e.Own && e.Topic == report.EventsTopic(r.gateway) {
		return // each refused event would breed another
	}
	r.env.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
		Type: report.DeadLetter, Time: r.env.Clock.Stamp(), From: e.Received, Count: 1, Device: e.Device, Topic: e.Topic,
		Cause:   refusedPrefix + e.refusal.Reason,
		Message: fmt.Sprintf("the upstream will not take message %v, which is set aside and will be tried again", e.ID),
	}})
}

// refusalWarnings has the code for the gateway's own topics, and for the devices'.
var refusalWarnings = map[bool]string{true: status.ReportsRefused, false: status.UpstreamRefuses}

func (r *refusals) warn(e *entry, refusal aside.Refusal) {
	if !r.policy.Holds(e.Topic) {
		return
	}
	advice := "check what this gateway may publish there, and the broker's limits"
	if refusal.Passing {
		advice = "check the broker's quotas, or set max_rate"
	}
	r.env.warnings.Raise(refusalWarnings[e.Own], "messages on %.100q are set aside and tried again from time to time, because the broker refuses them: %s; %s", e.Topic, refusal.Reason, advice)
}

// clearWarnings takes back each warning under which no topic is held any more.
func (r *refusals) clearWarnings() {
	for own, code := range refusalWarnings {
		if r.policy.Held(own) == 0 {
			r.env.warnings.Clear(code)
		}
	}
}
