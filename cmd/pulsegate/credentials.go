package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// applyCredentials follows every edit of a key or password file. The command may
// report success only if it returns nil.
func applyCredentials(ctx context.Context, file *config.File, edited string) error {
	err := control.Client{Dir: file.StateDir}.ApplyCredentials(ctx, edited)
	if err != nil {
		return fmt.Errorf("what %s now holds is not in force until the gateway is reloaded or restarted: %w", edited, err)
	}
	return nil
}

// finishRevocation has the gateway read its files even if the edit failed. A name
// that is gone from them, by hand or in an earlier try, may still be in force.
func finishRevocation(ctx context.Context, file *config.File, paths []string, editErr error, count int, noun string) error {
	for _, path := range paths {
		if err := applyCredentials(ctx, file, path); err != nil {
			return errors.Join(editErr, err)
		}
	}
	if editErr == nil {
		fmt.Printf("Revoked %s.\n", words.Plural(count, noun))
	}
	return editErr
}
