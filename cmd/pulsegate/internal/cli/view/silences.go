package view

import (
	"fmt"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Silences writes one line a silence.
func (v View) Silences(silences []report.Silence) {
	if len(silences) == 0 {
		fmt.Fprintln(v.out, "Nothing is silenced. `pulsegate silence PATTERN --for 2h` begins a silence.")
		return
	}
	t := new(table)
	t.add("ID", "SITE", "PATTERN", "UNTIL", "REASON")
	for _, s := range silences {
		t.add(words.Safe(s.ID), words.Name(s.Gateway), words.Name(s.Pattern), date(s.To), words.Safe(s.Reason))
	}
	v.table(t)
}

// SilenceBegun confirms a new silence.
func (v View) SilenceBegun(s history.Begun) {
	v.Say("Silenced %s until %s. Whatever is still down then alerts.", silenced(s.Silence), zonedDate(s.To))
	if s.MatchesNothing {
		v.Say("That matches nothing so far: no device or site has such a name. Check the spelling against `pulsegate report`.")
	}
	fmt.Fprintf(v.out, "Its id is %s; `pulsegate silence end` ends it sooner.\n", words.Safe(s.ID))
}

// SilencesEnded confirms that silences have ended.
func (v View) SilencesEnded(silences []report.Silence) {
	if len(silences) == 0 {
		fmt.Fprintln(v.out, "Nothing was silenced.")
	}
	for _, s := range silences {
		v.Say("Ended the silence of %s.", silenced(s))
	}
}

func silenced(s report.Silence) string {
	if s.Pattern == report.WholeSite {
		return "the whole of " + words.Name(s.Gateway)
	}
	return words.Name(s.Pattern) + " at " + words.Name(s.Gateway)
}
