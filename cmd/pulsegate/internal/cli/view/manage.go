package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// Settings writes one line a setting, as TOML.
func (v View) Settings(settings []control.Setting) {
	for _, s := range settings {
		line := s.Key + " = " + s.Value
		if s.File != "" {
			line += "  # overridden; the file has " + s.File
		}
		fmt.Fprintln(v.out, words.Safe(line))
	}
}

// Reloaded writes what a reload did.
func (v View) Reloaded(r control.Reloaded) {
	v.changes(r, "Reloaded:", "Reloaded; nothing had changed.")
}

// Changed writes what a change of overrides did.
func (v View) Changed(r control.Reloaded) {
	v.changes(r, "Changed:", "Done; the settings in force are the same as before.")
}

func (v View) changes(r control.Reloaded, heading, ifNone string) {
	if len(r.Changes) == 0 {
		heading = ifNone
	}
	v.Say("%s", heading)
	for _, change := range r.Changes {
		v.Item(change)
	}
}

// Revoked writes which keys or users a gateway has removed.
func (v View) Revoked(r control.Removed, noun string) {
	if len(r.Removed) > 0 {
		v.Say("Revoked %s: %s.", words.Plural(len(r.Removed), noun), strings.Join(r.Removed, ", "))
	}
	if len(r.Absent) > 0 {
		v.Say("No such %s here: %s.", noun, strings.Join(r.Absent, ", "))
	}
}

// Forgotten writes which devices are off the roster.
func (v View) Forgotten(r control.Removed) {
	for _, name := range r.Removed {
		fmt.Fprintf(v.out, "Forgot %s. It returns to the roster if it is heard again.\n", words.Safe(name))
	}
}

// Logs writes a gateway's log lines.
func (v View) Logs(lines []string) {
	for _, line := range lines {
		fmt.Fprintln(v.out, words.Safe(line))
	}
}

// RemoteChanges writes what operators have asked a gateway to change.
func (v View) RemoteChanges(changes []control.Change) {
	if len(changes) == 0 {
		v.Say("No change has been asked for.")
	}
	for _, c := range changes {
		fmt.Fprintf(v.out, "%s  %-11s  %s\n", c.Issued.Local().Format(time.DateTime), words.Safe(cmp.Or(c.Result, "running")), words.Safe(c.Command))
		v.Item("by " + c.Signer)
		if c.Error != "" {
			v.Item(c.Error)
		}
	}
}

// managed writes the lines of status on what is set from outside the config.
func (v View) managed(s control.Status) {
	if s.Remote != nil {
		v.field("Remote", "", fmt.Sprintf("open to %s; this gateway's key is %s", words.Plural(s.Remote.Operators, "operator"), s.Remote.Fingerprint))
	}
	if len(s.Overrides) > 0 {
		v.field("Config", "", "differs from the file in "+strings.Join(s.Overrides, ", ")+"; see `pulsegate config`")
	}
}
