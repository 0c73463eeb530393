package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/term"

	"github.com/pulsegate/pulsegate/buffer/osfile"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/backup"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/gateway"
)

type backupCommand struct {
	File string `arg:"" optional:"" default:"-" help:"Where to write it, such as gw-01.tar.gz (default: standard output)."`
}

func (c backupCommand) Run(ctx context.Context, path configPath) error {
	loaded, err := config.Load(string(path))
	if err != nil {
		return needsRoot(err)
	}
	write := func(out io.Writer) error {
		return needsRoot(backup.Write(out, loaded, version, func(add func(string, int64, io.Reader) error) error {
			return gateway.Snapshot(ctx, loaded.File, add)
		}))
	}
	if c.File == "-" || c.File == "/dev/stdout" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("name a file for the backup, as in `pulsegate backup gw-01.tar.gz`")
		}
		return write(os.Stdout)
	}
	if err := backup.CheckDestination(c.File); err != nil {
		return needsRoot(err)
	}
	// An earlier backup stays until this one is whole.
	file, err := renameio.NewPendingFile(c.File, renameio.WithTempDir(filepath.Dir(c.File)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return fmt.Errorf("write %s: %w", c.File, cmp.Or(errors.Unwrap(err), err)) // without the temporary file's name
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return err
	}
	size, _ := file.Seek(0, io.SeekCurrent)
	if err := errors.Join(file.CloseAtomicallyReplace(), osfile.SyncDir(filepath.Dir(c.File))); err != nil {
		return err
	}
	fmt.Printf("Wrote %s (%s). It holds every key, so keep it private.\n", words.Safe(c.File), words.Bytes(size))
	return nil
}

type restoreCommand struct {
	File     *os.File `arg:"" help:"A file that 'pulsegate backup' wrote, or - for standard input."`
	StateDir string   `type:"path" placeholder:"DIR" help:"Keep the state here, and not where the old box did."`
	Replace  bool     `help:"Go on even if this box has devices of its own. Its files are set aside."`
}

func (c restoreCommand) Run(ctx context.Context, path configPath) error {
	restored, err := backup.Restore(interruptibleStream(ctx, c.File), backup.Target{Config: string(path), StateDir: c.StateDir, Replace: c.Replace})
	if err != nil {
		return interruptedOr(ctx, needsRoot(err))
	}
	v := view.To(os.Stdout, os.Stdout)
	v.Say("Restored %s as it was at %s:", restored.Gateway, restored.Created.Local().Format(time.DateTime))
	for _, file := range restored.Written {
		v.Item(file)
	}
	if len(restored.SetAside) > 0 {
		v.Say("This box's own files are now in:")
		for _, folder := range restored.SetAside {
			v.Item(folder)
		}
	}
	if _, err := config.Load(string(path)); err != nil {
		return fmt.Errorf("the restored config does not work on this box:\n%w", err)
	}
	v.Say("Start the gateway once the old box is off. Keys that were revoked after the backup work again, so revoke them again.")
	return nil
}
