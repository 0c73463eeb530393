package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/monitor"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestFleetMeansTheMonitorThatRuns(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("STATE_DIRECTORY", dir)
	state := func(name string) string { return rig.WriteFile(t, filepath.Join(dir, "monitor-"+name+".db"), "") }
	start := func(state string) {
		rig.Check(t, os.Mkdir(monitor.Folder(state), 0o700))
		server, err := control.Listen(monitor.Folder(state))
		rig.Check(t, err)
		t.Cleanup(func() { server.Close() })
	}
	stopped, first, second := state("stopped"), state("first"), state("second")

	start(first)
	if client, err := (sourceFlags{Fleet: true}).client(control.Client{}); err != nil || client.Dir != monitor.Folder(first) {
		t.Errorf("with one monitor running, --fleet asks %q: %v", client.Dir, err)
	}

	start(second)
	_, err := sourceFlags{Fleet: true}.client(control.Client{})
	if err == nil || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), second) || strings.Contains(err.Error(), stopped) {
		t.Errorf("with two running, the error should name just those: %v", err)
	}
}
