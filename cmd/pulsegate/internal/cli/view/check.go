package view

import (
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// Checked is what `check` found in a valid config.
type Checked struct {
	Config   string   `json:"config"`
	Hash     string   `json:"config_hash"`
	Notes    []string `json:"notes"`
	Upstream []Step   `json:"upstream,omitempty"`
}

// Step is one stage on the way to an upstream broker.
type Step struct {
	URL    string `json:"url"`
	Step   string `json:"step"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Checked says that the config is valid, and what in it deserves a second look.
func (v View) Checked(c Checked) {
	fmt.Fprintf(v.out, "%s is valid.\n", words.Safe(c.Config))
	for _, note := range c.Notes {
		fmt.Fprintln(v.out, words.Hang("Note: ", note))
	}
}

// LastStep writes the last of steps, under its URL if that is new.
func (v View) LastStep(steps []Step) {
	step := steps[len(steps)-1]
	if len(steps) == 1 || steps[len(steps)-2].URL != step.URL {
		fmt.Fprintf(v.out, "\n%s\n", words.Safe(step.URL))
	}
	if step.OK {
		v.field(step.Step, report.Online, "ok "+step.Detail)
	} else {
		v.field(step.Step, report.Failed, strings.Join([]string{"failed:", step.Error, step.Detail}, " "))
	}
}
