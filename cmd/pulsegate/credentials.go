package main

import (
	"context"
	"fmt"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// applyCredentials follows every edit of a key or password file. The command may
// report success only if it returns nil.
func applyCredentials(ctx context.Context, file *config.File, edited string) error {
	err := control.Client{Dir: file.StateDir}.ApplyCredentials(ctx, edited)
	if err != nil {
		return fmt.Errorf("%s is changed, but the change is not in force until the gateway is reloaded or restarted: %w", edited, err)
	}
	return nil
}
