// Package view lays out what the gateway reports, for a person at 80 columns.
package view

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// View writes to one terminal or pipe.
type View struct {
	out   io.Writer
	paint words.Painter
	now   func() time.Time
}

// To returns a view that writes to w, which ends up on screen.
func To(w, screen io.Writer) View {
	return View{out: w, paint: words.PainterFor(screen), now: time.Now}
}

// Say writes a paragraph.
func (v View) Say(format string, args ...any) {
	fmt.Fprintln(v.out, words.Hang("", fmt.Sprintf(format, args...)))
}

// Item writes an indented line that is not folded, so that it can be copied.
func (v View) Item(text string) { fmt.Fprintln(v.out, "  "+words.Safe(text)) }

func (v View) age(t report.Time) string { return words.Age(v.now().Sub(t.Time)) }

func (v View) ago(t report.Time) string {
	if t.IsZero() {
		return "never"
	}
	return v.age(t) + " ago"
}

// field writes a labelled paragraph, with its first word in a state's colour.
func (v View) field(label string, state report.State, text string) {
	lead := fmt.Sprintf("%-10s", label)
	rest := strings.TrimPrefix(words.Hang(lead, text), lead)
	if state != "" {
		first, _, _ := strings.Cut(rest, " ")
		rest = v.paint.State(state, first) + rest[len(first):]
	}
	fmt.Fprintln(v.out, lead+rest)
}
