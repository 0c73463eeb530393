package textfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/osfile"
)

// Edit gives change a file's text, which is empty if there is no file, and
// replaces the file atomically. If change fails, nothing is written.
func Edit(path, stateDir string, change func(text string) (string, error)) error {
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
	text, err := Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text, err = change(text)
	if err != nil {
		return err
	}
	return Write(path, stateDir, []byte(text))
}

// Write replaces a file atomically and durably, with one that only its owner
// can read. What root writes is given to the user who owns the old file, or
// else stateDir, so that the service can read it.
func Write(path, stateDir string, content []byte) error {
	if err := replace(path, stateDir, content); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return osfile.SyncDir(filepath.Dir(path))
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
