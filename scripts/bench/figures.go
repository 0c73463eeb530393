package main

import (
	"cmp"
	"fmt"
	"slices"
)

// figure is something that a trial measures.
type figure struct {
	unit   string
	better direction
}

type direction bool

const higher, lower direction = true, false

var (
	rate                = figure{"msg/s", higher}
	cpuPerMessage       = figure{"CPU µs/msg", lower}
	diskBytes           = figure{"disk B/msg", lower}
	uplinkBytes         = figure{"uplink B/msg", lower}
	handshakes          = figure{"handshakes/CPU s", higher}
	memoryPerConnection = figure{"KiB/connection", lower}
	resident            = figure{"MB resident", lower}
	anonymous           = figure{"MB anonymous", lower}
	latencyP50          = figure{"ms p50", lower}
	latencyP99          = figure{"ms p99", lower}
	wakeups             = figure{"wakeups/s", lower}
	// As shares of one core, these two show which side was the limit.
	brokerBusy = figure{"broker CPU %", lower}
	loadBusy   = figure{"load CPU %", lower}

	allFigures = []figure{
		rate, cpuPerMessage, diskBytes, uplinkBytes, handshakes, memoryPerConnection,
		flashUp, flashRetained, flashDown, estimateError, slowestAck,
		dayRaw, dayBatch, dayMeteredRaw, dayMeteredBatch,
		resident, anonymous, latencyP50, latencyP99, wakeups, brokerBusy, loadBusy,
	}
)

// advantage is how many times better ours is than theirs.
func (f figure) advantage(ours, theirs float64) float64 {
	if f.better == higher {
		return ours / theirs
	}
	return theirs / ours
}

type series struct {
	contender contender
	figure    figure
}

// samples hold each series of a row in rising order.
type samples map[series][]float64

func (s samples) add(c contender, f figure, value float64) {
	key := series{c, f}
	s[key] = append(s[key], value)
	slices.Sort(s[key])
}

func (s samples) median(c contender, f figure) (value float64, measured bool) {
	values := s[series{c, f}]
	if len(values) == 0 {
		return 0, false
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// target is either a limit, or so many times better than the best of the peers.
type target struct {
	figure      figure
	limit       float64
	peers       []contender
	times, goal float64 // a goal is hoped for beyond the target
}

type verdict string

const (
	met         verdict = "met"
	metGoal     verdict = "met, with the goal"
	missed      verdict = "MISSED"
	notMeasured verdict = "not measured"
)

// outcome is a target, judged.
type outcome struct {
	target
	row          string
	ours, theirs float64
	best         contender
	verdict      verdict
}

func (t target) judge(r row, s samples) outcome {
	o := outcome{target: t, row: r.name, theirs: t.limit, verdict: notMeasured}
	var measured bool
	o.ours, measured = s.median(pulsegate, t.figure)
	if !measured {
		return o
	}
	for i, peer := range t.peers {
		value, measured := s.median(peer, t.figure)
		if !measured {
			return o
		}
		if i == 0 || t.figure.advantage(value, o.theirs) > 1 {
			o.best, o.theirs = peer, value
		}
	}
	switch advantage := t.figure.advantage(o.ours, o.theirs); {
	case t.goal > 0 && advantage >= t.goal:
		o.verdict = metGoal
	case advantage >= cmp.Or(t.times, 1):
		o.verdict = met
	default:
		o.verdict = missed
	}
	return o
}

func (t target) wanted() string {
	switch {
	case t.goal > 0:
		return fmt.Sprintf("%gx, goal %gx", t.times, t.goal)
	case t.times > 0:
		return fmt.Sprintf("%gx", t.times)
	case t.figure.better == higher:
		return "at least " + number(t.limit)
	}
	return "at most " + number(t.limit)
}
