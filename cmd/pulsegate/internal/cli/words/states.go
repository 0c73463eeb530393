package words

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// Devices sums up a fleet: "41 online, 1 failed".
func Devices(counts map[report.State]int) string {
	var parts []string
	for _, state := range report.States {
		if n := counts[state]; n > 0 {
			parts = append(parts, Count(n)+" "+string(state))
		}
	}
	if parts == nil {
		return "none yet"
	}
	return strings.Join(parts, ", ")
}

// Verdict gives a state with its cause: "failed (crashed)".
func Verdict(state report.State, cause report.Cause) string {
	if cause == "" {
		return Code(state)
	}
	return Code(state) + " (" + Code(cause) + ")"
}

// Painter colours text, or leaves it alone.
type Painter bool

// PainterFor colours only what goes to a terminal, and honours NO_COLOR.
func PainterFor(w io.Writer) Painter {
	file, ok := w.(*os.File)
	return Painter(ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "")
}

// State paints text green, yellow or red, as state deserves.
func (p Painter) State(state report.State, text string) string {
	if !p {
		return text
	}
	colour := "33"
	switch state {
	case report.Online:
		colour = "32"
	case report.Failed:
		colour = "31"
	case report.Left:
		colour = "39"
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}
