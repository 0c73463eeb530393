package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"
	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/gateway"
)

type bufferCommand struct {
	Show   showBufferCommand   `cmd:"" default:"withargs" help:"Show what waits for the upstream: count, age, and by device."`
	Export exportBufferCommand `cmd:"" help:"Print the backlog as JSON lines. It stays in the buffer."`
	Dead   deadLettersCommand  `cmd:"" help:"List the dead letters: messages that the upstream will not take."`
	Retry  retryCommand        `cmd:"" help:"Try dead letters again now. The gateway also does so by itself."`
	Drop   dropCommand         `cmd:"" help:"Delete dead letters for good."`
	Import importBufferCommand `cmd:"" help:"Take back the backlog of a database that was set aside."`
}

type showBufferCommand struct{ format }

func (c showBufferCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return withBuffer(ctx, gateway.ReadOnly, func(buffer control.Client) error {
		backlog, err := buffer.Backlog(ctx)
		if err != nil {
			return err
		}
		return show(c.format, backlog, view.View.Backlog)
	})
}

type exportBufferCommand struct {
	JSON bool `hidden:""` // it prints nothing else
}

func (exportBufferCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return withBuffer(ctx, gateway.ReadOnly, func(buffer control.Client) error {
		total, err := buffer.BacklogCount(ctx)
		if err != nil {
			return err
		}
		var done int64
		progress := func() {
			fmt.Fprintf(os.Stderr, "\rExported %s of %s", words.Count(done), words.Count(max(done, total.Messages)))
		}
		watched := term.IsTerminal(int(os.Stderr.Fd())) && !term.IsTerminal(int(os.Stdout.Fd()))
		if watched {
			defer fmt.Fprintln(os.Stderr)
			defer progress()
		}
		out, sometimes := bufio.NewWriterSize(os.Stdout, 64<<10), rate.Sometimes{Interval: 200 * time.Millisecond}
		err = buffer.Export(ctx, func(line []byte) error {
			done++
			if watched {
				sometimes.Do(progress)
			}
			_, err := out.Write(line)
			return err
		})
		return errors.Join(err, out.Flush())
	})
}

type deadLettersCommand struct{ format }

func (c deadLettersCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return withBuffer(ctx, gateway.ReadOnly, func(buffer control.Client) error {
		var count int
		err := buffer.DeadLetters(ctx, showLines(c.format, &count, view.View.DeadLetter))
		if err == nil && count == 0 && !c.JSON {
			fmt.Println("There are no dead letters.")
		}
		return err
	})
}

type deadLetterChoice struct {
	IDs []string `arg:"" name:"id" optional:"" help:"Ids, as 'buffer dead' shows them."`
	All bool     `help:"Every dead letter."`
	format
}

func (c deadLetterChoice) act(ctx context.Context, withBuffer bufferAccess, done string, on func(control.Client, context.Context, []string) (control.Counted, error)) error {
	if c.All == (len(c.IDs) > 0) {
		return errors.New("give either ids from `pulsegate buffer dead`, or --all")
	}
	return withBuffer(ctx, gateway.Writable, func(buffer control.Client) error {
		count, err := on(buffer, ctx, c.IDs)
		if err != nil {
			return err
		}
		return show(c.format, count, func(v view.View, n control.Counted) { v.Say("%s %s.", done, words.Plural(n.Messages, "dead letter")) })
	})
}

type retryCommand struct{ deadLetterChoice }

func (c retryCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return c.act(ctx, withBuffer, "Queued", control.Client.Retry)
}

type dropCommand struct{ deadLetterChoice }

func (c dropCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return c.act(ctx, withBuffer, "Deleted", control.Client.Drop)
}

type importBufferCommand struct {
	File string `arg:"" type:"existingfile" help:"The database; 'pulsegate buffer' lists those that were set aside."`
}

func (c importBufferCommand) Run(ctx context.Context, withBuffer bufferAccess) error {
	return withBuffer(ctx, gateway.Writable, func(buffer control.Client) error {
		count, err := buffer.Import(ctx, c.File)
		if err == nil {
			fmt.Printf("Imported %s.\n", words.Plural(count.Messages, "message"))
		}
		return err
	})
}

// bufferAccess gives use a client that reaches a buffer.
type bufferAccess func(ctx context.Context, mode gateway.Mode, use func(control.Client) error) error

// withBuffer reaches the running gateway's buffer, or else the stopped one's.
func (path configPath) withBuffer(ctx context.Context, mode gateway.Mode, use func(control.Client) error) error {
	file, err := config.Locate(string(path))
	if err != nil {
		return err
	}
	running := control.Client{Dir: file.StateDir}
	switch _, err := running.BacklogCount(ctx); {
	case errors.Is(err, control.ErrNotRunning):
		return needsRoot(outlivingPipe(func() error { return gateway.WithStoppedBuffer(ctx, file, mode, use) }))
	case err != nil:
		return err
	}
	return use(running)
}
