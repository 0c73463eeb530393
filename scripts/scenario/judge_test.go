package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestGeneratedSitesAreJudgedRightly(t *testing.T) {
	var out strings.Builder
	if missed := scoreSites(&out, &out, 2, 12); missed > 0 {
		t.Fatal(out.String())
	}
}

func TestWrongVerdictsOnAGeneratedSiteAreCounted(t *testing.T) {
	g := generate(1)
	f := &injected{from: g.Now.Add(time.Hour), to: g.Now.Add(time.Hour + longFault)}
	g.breakBox(f, g.LAN)
	g.faults = []*injected{f}
	g.play()
	if o := g.score(f, io.Discard); o.rightFaults != 1 || o.oneIncident != 1 {
		t.Fatalf("before any tampering: %+v", o)
	}
	for i, d := range g.Devices[:3] {
		for n := range g.Told[d.Name] {
			if v := &g.Told[d.Name][n]; v.State == report.Unreachable {
				v.State, v.Incident = []report.State{report.Failed, report.Late, report.Unreachable}[i], "another"
			}
		}
	}
	if o := g.score(f, io.Discard); o.rightFaults != 0 || o.oneIncident != 0 || o.mistakes[falseBlame] != 1 || o.mistakes[missedOutage] != 1 {
		t.Fatalf("after: %+v", o)
	}
}

func TestNoHabitRaisesAlarmsDaily(t *testing.T) {
	for i, h := range habits {
		if r := runHabit(h, uint64(i), 5); r.early > 3 || r.later > 1 {
			t.Errorf("%s: %+v", h.name, r)
		}
	}
}
