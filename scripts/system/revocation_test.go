//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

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

func startWithKeysInState(t *testing.T) *rig.Gateway {
	g := rig.NewGateway(t, rig.GatewayOptions{Identities: []string{"stolen", "honest"}})
	g.KeyFile = filepath.Join(g.StateDir, "keys")
	g.WriteKeys()
	g.Configure()
	g.Start()
	return g
}

func TestRevocationHoldsWhenTheStateIsSwappedForACopy(t *testing.T) {
	t.Parallel()
	for name, swap := range map[string]string{
		"moved":        `mv "$0" "$0.old" && mv -T "$0.copy" "$0"`,
		"mounted over": `mount --bind "$0.copy" "$0"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startWithKeysInState(t)
			t.Cleanup(func() { _ = unix.Unmount(g.StateDir, unix.MNT_DETACH) })
			rig.Run(t, "sh", "-c", `cp -a "$0" "$0.copy" && `+swap, g.StateDir)
			g.Run("key", "revoke", "stolen")
			if admits(g, "stolen") || !admits(g, "honest") {
				t.Error("the revocation is not in force")
			}
		})
	}
}

func TestRevocationFailsWhenAMountDoesNotReachTheGateway(t *testing.T) {
	t.Parallel()
	g := rig.NewGateway(t, rig.GatewayOptions{Identities: []string{"stolen"}, Wrapper: []string{"unshare", "--mount"}})
	folder, copied := rig.TempDir(t), rig.TempDir(t)
	for _, dir := range []string{copied, folder} {
		g.KeyFile = filepath.Join(dir, "keys")
		g.WriteKeys()
	}
	g.Configure()
	g.Start()
	rig.Run(t, "mount", "--bind", copied, folder)
	t.Cleanup(func() { _ = unix.Unmount(folder, unix.MNT_DETACH) })
	if result := g.Try("key", "revoke", "stolen"); result.Code == 0 || !strings.Contains(result.Stderr, "another folder") {
		t.Errorf("the gateway cannot see the edit, and the command says %+v", result)
	}
}
