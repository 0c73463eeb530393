//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestKeyCommandsHoldAtEveryMomentOfAStart(t *testing.T) {
	t.Parallel()
	var stolen []string
	for i := range 10 {
		stolen = append(stolen, fmt.Sprint("stolen-", i))
	}
	g := rig.NewGateway(t, rig.GatewayOptions{Identities: append(stolen, "honest")})
	for i, identity := range stolen {
		g.Launch()
		time.Sleep(time.Duration(i) * time.Millisecond)
		g.Run("key", "revoke", identity)
		rig.Eventually(t, "the gateway to admit devices", func() bool { return admits(g, "honest") })
		if admits(g, identity) {
			t.Fatalf("a key that was revoked %d ms into the start still works", i)
		}
		g.Stop()
	}
}

func TestRevokingANameThatIsGoneFromTheFileEndsItToo(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"stolen", "honest"}})
	g.Options.Identities = []string{"honest"}
	g.WriteKeys()
	if result := g.Try("key", "revoke", "stolen"); result.Code == 0 || admits(g, "stolen") {
		t.Errorf("it is said to have no key, and is admitted: %+v", result)
	}
}

func TestRevocationHoldsWhenTheSocketOrTheWholeStateIsDeleted(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"first", "second", "honest"}})
	for identity, victim := range map[string]string{"first": filepath.Join(g.StateDir, "control.sock"), "second": g.StateDir} {
		rig.Eventually(t, "the deletion", func() bool { return os.RemoveAll(victim) == nil })
		g.Run("key", "revoke", identity)
		if admits(g, identity) || !admits(g, "honest") {
			t.Errorf("without %s, the revocation is not in force", victim)
		}
		g.Status()
	}
}
