package backup

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// tree is a folder's files, by their paths in it.
type tree map[string]string

func (files tree) plant(t *testing.T) string {
	root := t.TempDir()
	for name, content := range files {
		rig.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		rig.WriteFile(t, filepath.Join(root, name), content)
	}
	return root
}

func read(t *testing.T, root string) tree {
	files := tree{}
	rig.Check(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(root, name))
		files[name] = string(content)
		return err
	}))
	return files
}

var oldBox = tree{
	"etc/gw.toml":          "id = 'gw'\nstate_dir = '../state'\n[upstream]\nusername = 'a'\npassword_file = 'secrets/{id}'",
	"etc/gw.d/site.toml":   "limits.max_queued = 5",
	"etc/secrets/gw":       "hunter2",
	"state/keys":           "pump:00112233445566778899aabbccddeeff",
	"state/overrides.toml": "limits.max_sessions = 20000",
	"state/remote.key":     "key",
	"state/keys.origin":    "who was migrated, and so who has been revoked since",

	"state/buffer.aside-2.db":     "waits for import",
	"state/buffer.aside-2.db-wal": "its log",
}

func take(t *testing.T, root string, change func(*config.Config)) []byte {
	c, err := config.Load(filepath.Join(root, "etc/gw.toml"))
	rig.Check(t, err)
	if change != nil {
		change(c)
	}
	var archive bytes.Buffer
	rig.Check(t, Write(&archive, c, "1.0", func(add func(string, int64, io.Reader) error) error {
		return add("buffer.db", 8, strings.NewReader("snapshot"))
	}))
	return archive.Bytes()
}

func restore(archive []byte, root string, t Target) (Restored, error) {
	t.Config = filepath.Join(root, "etc/gw.toml")
	return Restore(bytes.NewReader(archive), t)
}

func TestSpareGetsTheOldBoxAndLosesNothingOfItsOwn(t *testing.T) {
	old := oldBox.plant(t)
	rig.WriteFile(t, filepath.Join(old, "state/remote.json"), "must stay behind")
	rig.WriteFile(t, filepath.Join(old, "state/buffer.aside-1.db.imported"), "need not move")
	own := tree{
		"etc/gw.toml": "state_dir = '../state'", "etc/gw.d/spare.toml": "id = 'spare'",
		"state/keys": "own:00", "state/buffer.db": "own buffer", "state/buffer.db-wal": "own log", "state/remote.json": "own journal",
	}
	archive, spare := take(t, old, nil), own.plant(t)
	if _, err := restore(archive, spare, Target{}); err == nil || !strings.Contains(err.Error(), "--replace") {
		t.Fatalf("a box in use was overwritten: %v", err)
	}
	defer syscall.Umask(syscall.Umask(0o077))
	restored, err := restore(archive, spare, Target{Replace: true})
	rig.Check(t, err)
	if info, err := os.Stat(filepath.Join(spare, "etc/secrets")); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("the service cannot enter a new folder: %v, %v", info, err)
	}

	want := maps.Clone(oldBox)
	want["state/buffer.db"] = "snapshot"
	for _, folder := range restored.SetAside {
		aside, _ := filepath.Rel(spare, folder)
		for name, content := range own {
			if filepath.Dir(name) == filepath.Dir(aside) {
				want[filepath.Join(aside, filepath.Base(name))] = content
			}
		}
	}
	if got := read(t, spare); !maps.Equal(got, want) || len(got) != len(oldBox)+1+len(own) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestSpareKeepsAnIDThatCameFromTheOldBoxThroughAnotherMove(t *testing.T) {
	first := tree{"etc/gw.toml": "id = '{mac:gone0}'\nstate_dir = '../state'", "etc/gw.d/id.toml": "id = 'as-written'", "state/keys": "pump:00"}.plant(t)
	archive := take(t, first, func(c *config.Config) { c.DropIns, c.File.ID = nil, "from-mac" })
	for range 2 {
		spare := t.TempDir()
		state := filepath.Join(spare, "disk")
		_, err := restore(archive, spare, Target{StateDir: state})
		rig.Check(t, err)
		c, err := config.Load(filepath.Join(spare, "etc/gw.toml"))
		if rig.Check(t, err); c.File.ID != "from-mac" || c.File.StateDir != state || len(c.Edge.Keys) != 1 {
			t.Errorf("the spare is %q in %s, with %d keys", c.File.ID, c.File.StateDir, len(c.Edge.Keys))
		}
		archive = take(t, spare, nil)
	}
}

func TestCredentialsMoveWithTheStateAndTheOldOnesStay(t *testing.T) {
	old, spare := tree{"etc/gw.toml": "", "gw/keys": "pump:00", "gw/users": ""}.plant(t), t.TempDir()
	rig.WriteFile(t, filepath.Join(old, "etc/gw.toml"), strings.ReplaceAll(`id = "gw"
state_dir = "ROOT/gw"
keys.file = 'ROOT/{id}/keys' # a comment
listener = [{address = ":1", security = "plain", password_file = "ROOT/gw/users"}]`, "ROOT", old))
	archive, before, state := take(t, old, nil), read(t, old), filepath.Join(spare, "disk")
	_, err := restore(archive, spare, Target{StateDir: state})
	rig.Check(t, err)
	c, err := config.Load(filepath.Join(spare, "etc/gw.toml"))
	rig.Check(t, err)
	if got := c.File.CredentialFiles(); !slices.Equal(got, []string{state + "/keys", state + "/users"}) || len(c.Edge.Keys) != 1 {
		t.Errorf("the spare has %d keys, and uses %q", len(c.Edge.Keys), got)
	}
	if after := read(t, old); !maps.Equal(before, after) {
		t.Errorf("the old box now has %q", after)
	}
}

func TestDamagedBackupChangesNothing(t *testing.T) {
	archive, own := take(t, oldBox.plant(t), nil), tree{"etc/gw.toml": "state_dir = '../state'", "state/buffer.db": "own"}
	spare := own.plant(t)
	flipped := bytes.Clone(archive)
	flipped[len(flipped)-6] ^= 1
	for _, damaged := range [][]byte{nil, []byte("id = 'gw'"), archive[:len(archive)/2], archive[:len(archive)-30], archive[:len(archive)-1], flipped} {
		if _, err := restore(damaged, spare, Target{}); err == nil || !maps.Equal(read(t, spare), own) {
			t.Errorf("%d of %d bytes: %v, leaving %q", len(damaged), len(archive), err, read(t, spare))
		}
	}
}

func TestRestoreLeavesNothingOfOneThatWasKilled(t *testing.T) {
	archive, spare := take(t, oldBox.plant(t), nil), t.TempDir()
	killed := newStaging()
	rig.Check(t, killed.add(filepath.Join(spare, "state/buffer.db"), strings.NewReader("half"), 0o600, unchangedOwner))
	_, err := restore(append(archive, "Connection closed\n"...), spare, Target{})
	if rig.Check(t, err); len(read(t, spare)) != len(oldBox)+1 {
		t.Errorf("the spare has %q", read(t, spare))
	}
}

func TestBackupReplacesOnlyAnEarlierOne(t *testing.T) {
	root := oldBox.plant(t)
	rig.WriteFile(t, filepath.Join(root, "earlier"), string(take(t, root, nil)))
	rig.WriteFile(t, filepath.Join(root, "empty"), "")
	for name, allowed := range map[string]bool{"earlier": true, "empty": true, "new": true, "state/keys": false, "etc/gw.toml": false, "state": false} {
		if err := CheckDestination(filepath.Join(root, name)); (err == nil) != allowed {
			t.Errorf("%s: %v", name, err)
		}
	}
}
