package view

import (
	"fmt"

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

// Step is one stage on the way to an upstream broker, or one route.
type Step struct {
	URL    string `json:"url"`
	Step   string `json:"step"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail,omitempty"`
	Error  string `json:"error,omitempty"`

	// Of a route, whose Step is "up" or "down".
	Topic     string `json:"topic,omitempty"`
	Confirmed *bool  `json:"confirmed,omitempty"`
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
	switch {
	case !step.OK:
		v.field(step.Step, report.Failed, "failed: "+step.Error)
	case step.Confirmed == nil:
		v.field(step.Step, report.Online, "ok "+step.Detail)
	case *step.Confirmed:
		v.field(step.Step, report.Online, "confirmed "+step.Topic+": "+step.Detail)
	default:
		v.field(step.Step, report.Late, "unconfirmed "+step.Topic+": "+step.Detail)
	}
}
