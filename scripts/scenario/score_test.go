package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestWrongAndLateVerdictsMissTheTargets(t *testing.T) {
	at := func(s int) time.Time { return time.Unix(int64(1000+s), 0) }
	said := func(s int, state report.State, cause report.Cause) []rig.Verdict {
		return []rig.Verdict{{State: report.Online}, {State: state, Cause: cause, Decided: report.Time{Time: at(s)}}}
	}
	clean, deadSwitch := &plan{}, &plan{happen: switchDead(0), lan: "segment_silent", lasting: true}
	for name, c := range map[string]struct {
		trial
		missed int
	}{
		"right":                {trial{plan: clean, fault: frozen, verdicts: said(29, report.Failed, report.Hung)}, 0},
		"late":                 {trial{plan: clean, fault: frozen, verdicts: said(31, report.Failed, report.Hung)}, 1},
		"before the fault":     {trial{plan: clean, fault: frozen, verdicts: said(11, report.Failed, report.Hung)}, 1},
		"blames the network":   {trial{plan: clean, fault: powerLost, verdicts: said(29, report.Unreachable, report.SegmentSilent)}, 2},
		"says nothing":         {trial{plan: clean, fault: killed}, 2},
		"wrong cause":          {trial{plan: clean, fault: frozen, verdicts: said(29, report.Failed, report.Silent)}, 1},
		"fails one that left":  {trial{plan: &plan{lossy: true}, fault: departed, verdicts: said(29, report.Failed, report.Crashed)}, 2},
		"misses an outage":     {trial{plan: &plan{happen: switchDead(0), lan: "segment_silent", twoPeriods: true}, verdicts: said(29, report.Online, "")}, 1},
		"finds the switch":     {trial{plan: deadSwitch, verdicts: said(29, report.Unreachable, report.SegmentSilent)}, 0},
		"blames a live device": {trial{plan: deadSwitch, verdicts: said(29, report.Failed, report.Silent)}, 2},
	} {
		c.period, c.beats, c.struck, c.end = 10*time.Second, []time.Time{at(0), at(10)}, at(12), at(100)
		if missed := printScores(io.Discard, []trial{c.trial}, true); missed != c.missed {
			t.Errorf("%s: %d targets missed, want %d", name, missed, c.missed)
		}
	}
}

func TestArrivalsWithOneLossGiveOneFalseAlarm(t *testing.T) {
	text := "arrival_ms,device\n"
	for i := range 200 {
		if i != 100 {
			text += fmt.Sprintf("%d,a\n", 1_700_000_000_000+int64(i)*600_000)
		}
	}
	path := filepath.Join(t.TempDir(), "arrivals.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := scoreArrivals(&out, path); err != nil {
		t.Fatal(err)
	}
	ours := strings.Fields(strings.Split(out.String(), "\n")[1])
	if ours[2] != "600" || ours[len(ours)-1] != "1" {
		t.Fatalf("want a gap of 600 s and one false alarm:\n%s", out.String())
	}
}
