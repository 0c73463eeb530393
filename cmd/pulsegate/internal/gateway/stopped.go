package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"syscall"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Mode says whether a stopped gateway's buffer may be changed.
type Mode bool

// The modes.
const (
	ReadOnly Mode = false
	Writable Mode = true
)

// WithStoppedBuffer opens a stopped gateway's buffer, and serves it to use as
// a running gateway would.
func WithStoppedBuffer(ctx context.Context, file *config.File, mode Mode, use func(control.Client) error) (err error) {
	state, err := os.Stat(file.StateDir)
	if err != nil {
		return fmt.Errorf("there is no buffer until the gateway has run: %w", err)
	}
	if mode == Writable {
		if err := becomeOwnerOf(state); err != nil {
			return err
		}
	}
	c, err := clock.System()
	if err != nil {
		return err
	}
	store, err := openStoppedBuffer(file, c, mode)
	if err != nil {
		return fmt.Errorf("open the buffer in %s: %w", file.StateDir, err)
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	mux := http.NewServeMux()
	control.HandleBuffer(mux, store, c)
	return control.StandIn(ctx, mux, use)
}

func openStoppedBuffer(file *config.File, c *clock.Clock, mode Mode) (*buffer.Store, error) {
	options := file.BufferOptions()
	options.Clock, options.Log, options.ReadOnly = c, logging.ToStderr(slog.LevelWarn), mode == ReadOnly
	return buffer.Open(options)
}

// Root would leave files that the service cannot open.
func becomeOwnerOf(dir os.FileInfo) error {
	owner := dir.Sys().(*syscall.Stat_t)
	if os.Geteuid() != 0 || owner.Uid == 0 {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(int(owner.Gid)), syscall.Setuid(int(owner.Uid))); err != nil {
		return fmt.Errorf("become the owner of %s: %w", dir.Name(), err)
	}
	return nil
}
