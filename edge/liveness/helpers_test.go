package liveness_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const second = time.Second

type (
	Config = liveness.Config
	Period = liveness.Period
	node   = livenesstest.Device
)

var word = livenesstest.Word

// world is a simulated site, with the checks that tests make of it.
type world struct {
	*livenesstest.Site
	t testing.TB
}

func newWorld(t testing.TB, config Config) *world { return &world{livenesstest.New(config, 1), t} }

// fleet connects devices whose heartbeats are spread over the period.
func (w *world) fleet(prefix string, count int, period time.Duration) []*node {
	return w.fleetBehind(w.LAN, prefix, count, period)
}

func (w *world) fleetBehind(box *livenesstest.Box, prefix string, count int, period time.Duration) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		nodes[i] = w.Device(fmt.Sprint(prefix, i), period)
		nodes[i].Behind = box
		nodes[i].Connect()
		w.Run(period / time.Duration(count))
	}
	return nodes
}

func (w *world) visitor(name string, period time.Duration, ending edge.Ending) *node {
	n := w.Device(name, period)
	n.Visits = ending
	return n.Connect()
}

// redial makes devices reconnect by themselves, as libmosquitto does.
func (w *world) redial(nodes ...*node) {
	for _, n := range nodes {
		n.Redial = func() time.Duration { return 2*second + w.UpTo(28*second) }
	}
}

func (w *world) want(story string, nodes ...*node) {
	w.t.Helper()
	for _, n := range nodes {
		w.wantOf(n.Name, story)
	}
}

func (w *world) wantOf(name, story string) {
	w.t.Helper()
	if got := w.Story(name); got != story {
		w.t.Fatalf("%s was reported %q, want %q\n%s", name, got, story, w.details(name))
	}
}

func (w *world) details(name string) (text string) {
	for _, v := range w.Told[name] {
		text += fmt.Sprintf("%v: %s %s %v\n", time.Duration(v.Decided.At)-time.Hour, word(v), v.Via, v.Evidence)
	}
	return text
}

func last(n *node) livenesstest.Verdict {
	told := n.Site().Told[n.Name]
	return told[len(told)-1]
}

func present(n *node) livenesstest.Verdict {
	v, _ := n.Site().Judge.Verdict(n.Name, n.Site().Now)
	return v
}

func (w *world) wantEvidence(n *node, part string) {
	w.t.Helper()
	if evidence := strings.Join(last(n).Evidence, " "); !strings.Contains(evidence, part) {
		w.t.Fatalf("%s: the evidence %q lacks %q", n.Name, evidence, part)
	}
}

func (w *world) wantDecided(n *node, from clock.Instant, within time.Duration) {
	w.t.Helper()
	if took := last(n).Decided.At.Sub(from); took < 0 || took > within {
		w.t.Fatalf("%s was found %s after %v, want within %v\n%s", n.Name, word(last(n)), took, within, w.details(n.Name))
	}
}

// wantIncidents takes each as "cause via members", with " over" if it has ended.
func (w *world) wantIncidents(want ...string) {
	w.t.Helper()
	var got []string
	for _, e := range w.Incidents() {
		text := fmt.Sprint(e.Cause, " ", e.Via, " ", e.Count)
		if !e.To.IsZero() {
			text += " over"
		}
		got = append(got, text)
	}
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		w.t.Fatalf("the incidents are %q, want %q\n%+v", got, want, w.Events)
	}
}
