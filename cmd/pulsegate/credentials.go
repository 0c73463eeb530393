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
func (path configPath) applyCredentials(ctx context.Context, file *config.File, edited string) error {
	return control.Client{Dir: file.StateDir}.ApplyCredentials(ctx, edited, string(path))
}

// finishRevocation has the gateway read its files even if the edit failed. A name
// that is gone from them, by hand or in an earlier try, may still be in force.
func (path configPath) finishRevocation(ctx context.Context, file *config.File, edited []string, editErr error, count int, noun string) error {
	for _, each := range edited {
		if err := path.applyCredentials(ctx, file, each); err != nil {
			return errors.Join(editErr, err)
		}
	}
	if editErr == nil {
		fmt.Printf("Revoked %s.\n", words.Plural(count, noun))
	}
	return editErr
}
