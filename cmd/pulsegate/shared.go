package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// configPath is the value of --config.
type configPath string

// gateway returns a client for the gateway that runs on this config.
func (path configPath) gateway() (control.Client, error) {
	file, err := config.Locate(string(path))
	if err != nil {
		return control.Client{}, err
	}
	return control.Client{Dir: file.StateDir}, nil
}

// needsRoot adds the usual cure to a lack of permission.
func needsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run the command with sudo, or set state_dir to a folder of your own", err)
	}
	return err
}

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
