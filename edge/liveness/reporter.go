package liveness

import (
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// reporter turns a change of status into a report and a stored record.
type reporter struct {
	*agenda
	timeline
}

// pronounce gives a device a status that is no incident's, and reports it if that is news.
func (r *reporter) pronounce(d *device, s verdict.Status, since, now clock.Instant, facts ...evidence.Fact) {
	d.leaveIncident(s == verdict.Online)
	was := d.status
	d.status = s
	switch {
	case s != d.told:
		r.tell(d, r.entry(d, s, since, now, facts), now)
	case was == verdict.Restarted && s != verdict.Restarted:
		r.out.Local = append(r.out.Local, report.Report{Verdict: new(r.present(d, now))})
		r.wakeBy(now)
	}
}

func (r *reporter) tell(d *device, e verdict.Entry, now clock.Instant) {
	d.status, d.told, d.history = e.Status, e.Status, d.history.With(e)
	r.out.Reports = append(r.out.Reports, report.Report{Verdict: new(e.Report(d.name))})
	r.save(d, false)
	r.wakeBy(now)
}

func (r *reporter) entry(d *device, s verdict.Status, since, now clock.Instant, facts []evidence.Fact) verdict.Entry {
	e := verdict.Entry{
		Status: s, Since: r.sinceStamp(d, since, now), Decided: r.stamp(now), Seen: r.seenStamp(d),
		Period: d.habit.Period(), Facts: facts,
	}
	if inc := d.incident; inc != nil {
		e.Via, e.Incident = inc.via, inc.id
	} else if d.hub != nil && d.hub.incident != nil && s.Failed() {
		e.Incident = d.hub.incident.id
	}
	return e
}

func (r *reporter) present(d *device, now clock.Instant) report.Verdict[clock.Stamp] {
	var e verdict.Entry
	switch d.status {
	case d.told:
		e = d.history.Latest()
		e.Seen, e.Period = r.seenStamp(d), d.habit.Period()
		if d.status == verdict.Online && d.paced() && d.habit.Known() {
			if said := e.Facts; len(said) == 1 && (said[0].Phrase == evidence.FirstHeartbeat || said[0].Phrase == evidence.NoHeartbeats) {
				e.Facts = nil
			}
			e.Facts = append(e.Facts, d.habitFact(), evidence.Timeout.Lasting(d.timeout()))
		}
	case verdict.Late:
		facts := d.silenceFacts(now)
		if d.conn == nil && !d.sleeps() && (d.ended.abrupt() || d.ended.how == edge.EndedByGateway) {
			facts = []evidence.Fact{d.ended.describe()}
		}
		e = r.entry(d, verdict.Late, d.onset(), now, append(facts, evidence.Checking.Plain()))
	case verdict.Restarted:
		e = r.entry(d, verdict.Restarted, r.started, r.started, []evidence.Fact{evidence.Restarted.Plain()})
	default:
		e = r.entry(d, verdict.NeverSeen, d.grace.ended, d.grace.ended, []evidence.Fact{evidence.NeverSeen.Plain()})
	}
	return e.Report(d.name)
}

func (r *reporter) save(d *device, lazy bool) {
	kept := record.Device{
		Beating: d.beating, Announced: d.announced, Resident: d.resident, Sleeper: d.sleeper, ByTopic: d.byTopic, Relayed: d.relayed(), Hub: d.hub != nil,
		OneVisit: d.sleeps() && !d.sleeper && !d.relayed() || d.sleeper && d.ended.how == edge.EndedByDisconnect,
		Seen:     r.seenStamp(d), Habit: d.habit, Scope: d.scope, Certificate: int64(d.certificate), History: d.history,
	}
	if d.source != nil && !d.relayed() {
		h := d.source.host
		kept.Local, kept.Remote, kept.Forwarded = h.local, h.address, h.forwarded
		kept.Interface, kept.Port, kept.NextHop = h.route.Interface, h.route.Port, h.route.NextHop
	}
	if d.credential != nil {
		kept.Credential = *d.credential
	}
	if d.parent != nil {
		kept.Parent = d.parent.name
	}
	d.stored, d.unsaved = d.habit.Limit(d.seen), false
	r.out.Records = append(r.out.Records, Record{Key: d.name, Value: kept.Encode(d.lastSeen()), Lazy: lazy})
}

// saveIfChanged stores a habit that has changed by enough to matter after a crash.
func (r *reporter) saveIfChanged(d *device, at clock.Instant) {
	limit := d.habit.Limit(at)
	if d.told != verdict.Unjudged && (limit > d.stored*5/4 || limit < d.stored/2) {
		r.save(d, d.stored != 0) // the first period is worth a write
		d.stored = limit
		r.wakeBy(at.Add(soon))
	}
}
