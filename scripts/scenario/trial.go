package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// trial is one device: what was done to it, and what was said of it.
type trial struct {
	plan                  *plan
	device                string
	period                time.Duration
	fault                 fault
	struck, troubled, end time.Time

	beats, wills []time.Time // as the gateway received them
	verdicts     []rig.Verdict
}

// truth names the trial's row.
func (t trial) truth() string {
	if t.fault != unharmed && t.plan.trouble != "" {
		return string(t.fault) + " + " + t.plan.trouble
	}
	return cmp.Or(string(t.fault), t.plan.trouble, "no fault")
}

func word(v rig.Verdict) string { return cmp.Or(string(v.Cause), string(v.State)) }

// outcome returns the verdict that the trial is scored by: the first `failed`,
// or else the first `unreachable`, or else the first that is not `online`.
func (t trial) outcome() rig.Verdict {
	for _, state := range []report.State{report.Failed, report.Unreachable, report.Left, report.Unknown, report.Online} {
		if i := slices.IndexFunc(t.verdicts, func(v rig.Verdict) bool { return v.State == state }); i >= 0 {
			return t.verdicts[i]
		}
	}
	return rig.Verdict{State: "none"}
}

// right reports whether device and network were told apart, at the time and in the end.
func (t trial) right() bool {
	outcome := t.outcome()
	if len(t.verdicts) == 0 {
		return false
	}
	final := t.verdicts[len(t.verdicts)-1].State
	switch {
	case t.fault.fatal():
		return outcome.State == report.Failed && final == report.Failed && len(t.falseAlarms(t.failures())) == 0
	case t.fault == departed:
		return outcome.State == report.Left && final == report.Left
	case t.plan.lasting:
		return outcome.State == report.Unreachable && final == report.Unreachable
	case t.plan.lan != "":
		return word(outcome) == t.plan.lan && final == report.Online
	}
	return outcome.State != report.Failed && final == report.Online
}

var causes = map[fault]report.Cause{killed: report.Crashed, frozen: report.Hung, powerLost: report.Silent}

// causeIsKnowable reports whether the device failed with nothing else to blur the evidence.
func (t trial) causeIsKnowable() bool { return t.fault.fatal() && !t.plan.lossy && !t.plan.delays }

// failures returns when the gateway called the device failed.
func (t trial) failures() (times []time.Time) {
	for _, v := range t.verdicts {
		if v.State == report.Failed {
			times = append(times, v.Decided.Time)
		}
	}
	return times
}

// timeouts returns when a fixed timeout of so many periods would have fired. It
// is told the true period, sits on the gateway, out of the uplink's reach, and
// is not held to account for a device that said DISCONNECT.
func (t trial) timeouts(periods float64) (times []time.Time) {
	for i, beat := range t.beats {
		next := t.end
		if i+1 < len(t.beats) {
			next = t.beats[i+1]
		}
		alarm := beat.Add(time.Duration(periods * float64(t.period)))
		if alarm.Before(next) && (t.fault != departed || alarm.Before(t.struck)) {
			times = append(times, alarm)
		}
	}
	return times
}

// falseAlarms returns the alarms that were raised on a device that had not
// failed.
func (t trial) falseAlarms(alarms []time.Time) []time.Time {
	return slices.DeleteFunc(slices.Clone(alarms), func(at time.Time) bool {
		return t.fault.fatal() && !at.Before(t.struck.Truncate(time.Millisecond))
	})
}

// delay returns how long after a fatal fault the first alarm came.
func (t trial) delay(alarms []time.Time) (time.Duration, bool) {
	if n := len(t.falseAlarms(alarms)); t.fault.fatal() && n < len(alarms) {
		return max(alarms[n].Sub(t.struck), 0), true
	}
	return 0, false
}

// promise is a bound on a verdict's delay.
type promise struct {
	name        string
	took, bound time.Duration
}

// promised returns the bound that applies to the trial, if one does.
func (t trial) promised() (promise, bool) {
	outcome := t.outcome()
	if t.plan.undecidable || !t.right() || t.fault != unharmed && t.plan.delays {
		return promise{}, false
	}
	p := promise{name: word(outcome) + ", clean link", bound: t.period*3/2 + 5*time.Second}
	if t.plan.lossy {
		p = promise{name: word(outcome) + ", lossy link", bound: max(keepalive, t.period)*3/2 + time.Minute}
	}
	switch outcome.Cause {
	case report.LANDown:
		p.took, p.bound = outcome.Decided.Sub(t.troubled), time.Second
	case report.Crashed:
		p.took, p.bound = outcome.Decided.Sub(t.struck), 5*time.Second
		if t.plan.lossy {
			p.bound = time.Minute
		}
	case report.Hung, report.Silent, report.SegmentSilent:
		before, _ := slices.BinarySearchFunc(t.beats, outcome.Decided.Time, time.Time.Compare)
		if before == 0 || t.fault == unharmed && t.plan.lan == "" {
			return promise{}, false
		}
		p.took = outcome.Decided.Sub(t.beats[before-1])
	default:
		return promise{}, false
	}
	return p, true
}
