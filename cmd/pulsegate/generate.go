package main

import (
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/manual"
)

// generateCommand serves packagers, and is hidden from the help.
type generateCommand struct {
	What string `arg:"" enum:"man,bash" help:"The man page, or completion for bash."`
}

func (c *generateCommand) Run(line *kong.Context) error {
	text := manual.Bash(line.Model)
	if c.What == "man" {
		text = manual.Man(line.Model, version)
	}
	_, err := fmt.Print(text)
	return err
}
