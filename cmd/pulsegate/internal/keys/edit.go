package keys

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Edit lets change alter the keys in a file, and replaces the file atomically.
// If change fails, nothing is written. What root writes is given to the user
// who owns the old file, or else stateDir, so that the service can read it.
func Edit(path, stateDir string, change func(Set) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// The lock is on the folder, since each edit replaces the file.
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir.Name(), err)
	}
	text, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := parse(path, text)
	if err != nil {
		return err
	}
	if err := change(file.keys); err != nil {
		return err
	}
	if err := replace(path, stateDir, file.render()); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return dir.Sync()
}

func (f *keyFile) render() []byte {
	var out bytes.Buffer
	added := maps.Clone(f.keys)
	for _, line := range f.lines {
		key, kept := f.keys[line.identity]
		delete(added, line.identity)
		switch {
		case bytes.Equal(key, line.key):
			fmt.Fprintln(&out, line.text)
		case kept && line.comment != "":
			fmt.Fprintf(&out, "%s:%x #%s\n", line.identity, key, line.comment)
		case kept:
			fmt.Fprintf(&out, "%s:%x\n", line.identity, key)
		}
	}
	for _, identity := range slices.Sorted(maps.Keys(added)) {
		fmt.Fprintf(&out, "%s:%x\n", identity, added[identity])
	}
	return out.Bytes()
}

func replace(path, stateDir string, content []byte) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if owner, ok := serviceUser(path, stateDir, filepath.Dir(path)); ok && os.Geteuid() == 0 {
		if err := pending.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	if _, err := pending.Write(content); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// serviceUser returns the first of paths' owners who is not root.
func serviceUser(paths ...string) (owner unix.Stat_t, ok bool) {
	for _, path := range paths {
		if unix.Stat(path, &owner) == nil && owner.Uid != 0 {
			return owner, true
		}
	}
	return owner, false
}
