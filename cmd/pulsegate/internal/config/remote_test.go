package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestRemovingTheLastOperatorTurnsRemoteManagementOff(t *testing.T) {
	dir := t.TempDir()
	rig.WriteFile(t, filepath.Join(dir, "operators"), "")
	c := load(t, dir, "remote.authorized_keys = 'operators'")
	if notes := strings.Join(c.Notes(), "\n"); c.Bridge.Private || !strings.Contains(notes, "remote management is off") {
		t.Errorf("private is %v, and the notes are\n%s", c.Bridge.Private, notes)
	}
}
