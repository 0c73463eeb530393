package gateway

import (
	"context"
	"fmt"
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

func TestRevocationFailsWhileAGatewayOutOfReachUsesTheFile(t *testing.T) {
	b := newBox(t)
	b.start(clocktest.Boot(1, time.Now()))
	elsewhere := control.Client{Dir: t.TempDir()} // as after an edit of state_dir
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if elsewhere.ApplyCredentials(ctx, b.keyFile()) == nil {
		t.Error("success was reported, and the gateway was not told")
	}
	other := filepath.Join(elsewhere.Dir, "keys")
	ctx, cancel = context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if elsewhere.ApplyCredentials(ctx, other, b.path()) == nil {
		t.Error("success was reported, and a gateway runs on the config with its old key file")
	}
	rig.Check(t, elsewhere.ApplyCredentials(t.Context(), other, filepath.Join(b.Dir, "another-gateway.toml")))
	b.stop()
	rig.Check(t, elsewhere.ApplyCredentials(t.Context(), b.keyFile(), b.path()))
}

func TestRevocationFailsWhileASecondGatewayKeepsTheOldKeys(t *testing.T) {
	first, second := newBox(t), newBox(t)
	second.configure(fmt.Sprintf("[keys]\nfile = %q", first.keyFile()))
	first.start(clocktest.Boot(1, time.Now()))
	second.start(clocktest.Boot(1, time.Now()))
	rig.WriteFile(t, first.keyFile(), "")
	if err := first.ApplyCredentials(t.Context(), first.keyFile()); err == nil || len(first.applied.Load().Edge.Keys) > 0 {
		t.Errorf("got %v, and the first gateway has %d keys", err, len(first.applied.Load().Edge.Keys))
	}
	second.stop()
	rig.Check(t, first.ApplyCredentials(t.Context(), first.keyFile()))
}
