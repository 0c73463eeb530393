package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
)

var errInterrupted = errors.New("interrupted")

// interruptedOr names the interrupt, and not the failure that it caused.
func interruptedOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

// interruptible leaves read behind when ctx ends, since a read of standard input cannot be cancelled.
func interruptible[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, errInterrupted
	}
}

// interruptibleStream is source, but fails when ctx ends.
func interruptibleStream(ctx context.Context, source io.Reader) io.Reader {
	out, in := io.Pipe()
	go func() {
		_, err := interruptible(ctx, func() (int64, error) { return io.Copy(in, source) })
		in.CloseWithError(err)
	}()
	return out
}

// askSecret reads a line from a terminal, unseen. The echo comes back after an interrupt too.
func askSecret(ctx context.Context, terminal *os.File, screen io.Writer, prompt string) ([]byte, error) {
	fd := int(terminal.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(fd, before) }()
	fmt.Fprint(screen, prompt)
	defer fmt.Fprintln(screen)
	return interruptible(ctx, func() ([]byte, error) { return term.ReadPassword(fd) })
}
