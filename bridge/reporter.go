package bridge

import (
	"encoding/json"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// reporter publishes one connection's status. That bypasses the buffer, and a full window.
type reporter struct {
	sender   *sender
	schedule *status.Schedule
	deps     Deps
	warnings *status.Warnings
	identity report.Status // as the will has it
}

// publishIfDue sets the alarm for the next status.
func (r *reporter) publishIfDue(now time.Time) {
	state := report.GatewayCatchingUp
	if r.sender.caughtUp {
		state = report.GatewayOnline
	}
	if !now.Before(r.schedule.Next(state)) {
		if !r.mayPublish(now) {
			return
		}
		health := r.deps.Health()
		due := r.schedule.Check(now, state, health)
		if due {
			r.publish(now, state, health)
		}
	}
	r.sender.alarm.Set(r.schedule.Next(state))
}

func (r *reporter) mayPublish(now time.Time) bool {
	return r.sender.window.WithinLimits(now) && r.sender.mayRetain(report.StatusTopic(r.identity.Gateway), now)
}

func (r *reporter) publish(now time.Time, state report.GatewayState, health report.Health) {
	if health.Warnings == nil {
		health.Warnings = []report.Warning{}
	}
	s, content := r.sender, r.identity
	content.State, content.Time, content.Health = state, report.WallTime(r.deps.Clock, r.deps.Clock.Stamp()), &health
	m := statusMessage(content)
	if s.link.PacketSize(m) > s.limits.PacketSize {
		content.Health = nil
		m = statusMessage(content)
	}
	m.Retain = !s.limits.NoRetain
	refusal := s.publish(m, origin{}, now)
	if refusal != nil {
		s.statusAnswered(refusal)
	}
}

func statusMessage(content report.Status) *message.Message {
	payload, _ := json.Marshal(content) // it cannot fail on this type
	return &message.Message{Topic: report.StatusTopic(content.Gateway), Payload: payload, QoS: 1}
}

func (r *reporter) answered(refusal *link.Refusal) {
	if refusal == nil {
		r.warnings.Clear(status.StatusRefused)
		return
	}
	r.warnRefused(refusal.Error())
	r.schedule.Refused(time.Now())
}

func (r *reporter) warnRefused(reason string) {
	r.warnings.Raise(status.StatusRefused, "the cloud cannot see this gateway's state, because the broker refuses %s: %s; allow it as a retained message, or set no_retain = true",
		report.StatusTopic(r.identity.Gateway), reason)
}
