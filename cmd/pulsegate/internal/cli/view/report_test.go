package view

import (
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

func TestNamesLineUpAndNeverLookAlike(t *testing.T) {
	var out strings.Builder
	var verdicts []control.Verdict
	for _, name := range []string{"a b", "a  b", "a b ", "a\u00a0b", "温度計", strings.Repeat("n", 30), strings.Repeat("m", 70)} {
		verdicts = append(verdicts, control.Verdict{Device: name, State: "online"})
	}
	To(&out, nil).Devices(verdicts)
	for _, start := range []string{
		"a b" + strings.Repeat(" ", 29), `"a  b"` + strings.Repeat(" ", 26), `"a b "` + strings.Repeat(" ", 26), `"a\u00a0b"` + strings.Repeat(" ", 22),
		"温度計" + strings.Repeat(" ", 26), strings.Repeat("n", 30) + "  ", strings.Repeat("m", 70) + "\n" + strings.Repeat(" ", 32),
	} {
		if !strings.Contains(out.String(), "\n"+start+"online") {
			t.Errorf("no line starts %q in\n%s", start, &out)
		}
	}
}

func TestOnlyASpanWithNoLossReadsAHundredPercent(t *testing.T) {
	for ratio, want := range map[float64]string{1: "100%", 0.999999: "99.99%", 0.29: "29.00%", 0: "0.00%"} {
		if got := percent(&ratio); got != want {
			t.Errorf("%v reads %s", ratio, got)
		}
	}
}
