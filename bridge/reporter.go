package bridge

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// reporter publishes one connection's status. That bypasses the buffer, and a full window.
type reporter struct {
	env      *environment
	out      *publisher
	schedule *status.Schedule
	identity report.Status // as the will has it
	heard    func(accepted bool)

	answeredOnce bool // until then a status goes alone, so that a broker that ignores it is told from a dead link
}

// publishIfDue sets the alarm for the next status.
func (r *reporter) publishIfDue(caughtUp bool, now time.Time) {
	state := report.GatewayCatchingUp
	if caughtUp {
		state = report.GatewayOnline
	}
	if !now.Before(r.schedule.Next(state)) {
		if !r.mayPublish(now) {
			return
		}
		health := r.env.Health()
		due := r.schedule.Check(now, state, health)
		if due {
			r.publish(now, state, health)
		}
	}
	r.out.alarm.Set(r.schedule.Next(state))
}

func (r *reporter) mayPublish(now time.Time) bool {
	return r.out.window.WithinLimits(now) && r.out.mayRetain(report.StatusTopic(r.identity.Gateway), now)
}

func (r *reporter) publish(now time.Time, state report.GatewayState, health report.Health) {
	if health.Warnings == nil {
		health.Warnings = []report.Warning{}
	}
	content := r.identity
	content.State, content.Time, content.Health = state, report.WallTime(r.env.Clock, r.env.Clock.Stamp()), &health
	m := statusMessage(content)
	if r.out.conn.PacketSize(m) > r.out.limits.PacketSize {
		content.Health = nil
		m = statusMessage(content)
	}
	m.Retain = !r.out.limits.NoRetain
	refusal := r.out.publish(m, nil, origin{owner: r, alone: !r.answeredOnce}, now)
	if refusal != nil {
		r.answered(publish{}, refusal, now)
	}
}

func statusMessage(content report.Status) *message.Message {
	payload, _ := json.Marshal(content) // it cannot fail on this type
	return &message.Message{Topic: report.StatusTopic(content.Gateway), Payload: payload, QoS: 1}
}

func (r *reporter) answered(_ publish, refusal *link.Refusal, now time.Time) {
	r.answeredOnce = true
	r.heard(refusal == nil)
	if refusal == nil {
		r.env.warnings.Clear(status.StatusRefused)
		return
	}
	warnStatusRefused(r.env.warnings, r.identity.Gateway, refusal.Error())
	r.schedule.Refused(now)
}

const onlyWithout = "a connection works only without it"

func warnStatusRefused(warnings *status.Warnings, gateway, reason string) {
	cure := "allow it as a retained message and as a will, or set no_retain = true"
	if strings.ContainsAny(gateway, dial.NATSForbids) {
		cure += "; for NATS, give the gateway an id without a dot or a space"
	}
	warnings.Raise(status.StatusRefused, "the cloud cannot see this gateway's state, because the broker refuses %s: %s; %s",
		report.StatusTopic(gateway), reason, cure)
}
