package main

import (
	"context"
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// invocation is a parsed command line, with all that a command's Run may ask for.
type invocation struct {
	line    *kong.Context
	path    configPath
	gateway func() (control.Client, error)
	buffer  bufferAccess
}

// run calls the chosen command. The context ends at SIGINT or SIGTERM.
func (in invocation) run(ctx context.Context) error {
	if run := in.bind(in.line.Selected()); run != nil {
		return run(ctx)
	}
	return fmt.Errorf("%s cannot be run", in.line.Command())
}

// bind returns nil if the command has no Run of a known form.
func (in invocation) bind(node *kong.Node) func(context.Context) error {
	switch command := node.Target.Addr().Interface().(type) {
	case interface{ Run(context.Context) error }:
		return command.Run
	case interface{ Run(*kong.Context) error }:
		return func(context.Context) error { return command.Run(in.line) }
	case runsWith[configPath]:
		return func(ctx context.Context) error { return command.Run(ctx, in.path) }
	case runsWith[bufferAccess]:
		return func(ctx context.Context) error { return command.Run(ctx, in.buffer) }
	case runsWith[control.Client]:
		return func(ctx context.Context) error {
			gateway, err := in.gateway()
			if err != nil {
				return err
			}
			return command.Run(ctx, gateway)
		}
	}
	return nil
}

type runsWith[T any] interface {
	Run(context.Context, T) error
}
