package main

import (
	"errors"
	"fmt"
	"io/fs"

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
