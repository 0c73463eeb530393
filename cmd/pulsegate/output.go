package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
)

// format is the flag of every command that reports.
type format struct {
	JSON bool `help:"Print JSON."`
}

// stdout takes what show and its kin print. `remote` replaces it to frame each gateway's part.
var stdout io.Writer = os.Stdout

// show prints value as JSON, or as text lays it out.
func show[T any](f format, value T, text func(view.View, T)) error {
	out := bufio.NewWriter(stdout)
	if f.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(value); err != nil {
			return err
		}
	} else {
		text(view.To(out, os.Stdout), value)
	}
	return out.Flush()
}

// showLines returns a function that prints a line of JSON as it is, or as text
// lays it out, and counts the lines.
func showLines[T any](f format, count *int, text func(view.View, T)) func([]byte) error {
	terminal := view.To(stdout, os.Stdout)
	return func(line []byte) error {
		*count++
		if f.JSON {
			_, err := stdout.Write(line)
			return err
		}
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			return err
		}
		text(terminal, value)
		return nil
	}
}

// outlivingPipe runs a command that has a database open. Dying of `| head` would leave that unclosed.
func outlivingPipe(run func() error) error {
	signal.Ignore(syscall.SIGPIPE)
	if err := run(); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}
