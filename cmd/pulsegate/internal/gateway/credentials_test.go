package gateway

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func (b *box) keyFile() string { return filepath.Join(b.Dir, "keys") }

func TestKeysEditedDuringTheStartAreInForce(t *testing.T) {
	b := newBox(t)
	loaded, err := config.Load(b.path())
	rig.Check(t, err)
	rig.WriteFile(t, b.keyFile(), rig.KeyFile("new"))
	rig.Check(t, b.ApplyCredentials(t.Context(), b.keyFile()))

	g, err := Open(loaded, options(clocktest.Boot(1, time.Now())))
	rig.Check(t, err)
	b.run(g)
	if keys := g.applied.Load().Edge.Keys; keys["plc"] != nil || keys["new"] == nil {
		t.Errorf("the gateway has the keys that it read before the edit")
	}
}

func TestRevocationReachesAGatewayWhoseSocketWasDeleted(t *testing.T) {
	b := newBox(t)
	b.start(clocktest.Boot(1, time.Now()))
	device := b.connect()
	rig.Check(t, os.Remove(filepath.Join(b.Dir, "control.sock")))
	rig.WriteFile(t, b.keyFile(), "")
	rig.Check(t, b.ApplyCredentials(t.Context(), b.keyFile()))
	if len(b.applied.Load().Edge.Keys) > 0 {
		t.Fatal("success was reported, and the key is still in force")
	}
	if _, err := device.Next(); err == nil || os.IsTimeout(err) {
		t.Errorf("the revoked device stays connected: %v", err)
	}
}

func TestRevocationFailsWhileAGatewayOutOfReachUsesTheFile(t *testing.T) {
	b := newBox(t)
	b.start(clocktest.Boot(1, time.Now()))
	elsewhere := control.Client{Dir: t.TempDir()} // as after an edit of state_dir
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if elsewhere.ApplyCredentials(ctx, b.keyFile()) == nil {
		t.Error("success was reported, and the gateway was not told")
	}
	rig.Check(t, elsewhere.ApplyCredentials(t.Context(), filepath.Join(b.Dir, "another-gateways-keys")))
	b.stop()
	rig.Check(t, elsewhere.ApplyCredentials(t.Context(), b.keyFile()))
}
