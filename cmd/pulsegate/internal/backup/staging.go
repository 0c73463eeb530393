package backup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/osfile"
)

// staging holds files that are written beside their places, and not yet in them.
type staging struct {
	temporary map[string]string // by destination
	prefix    string            // of their names
}

const stagedPrefix = ".restoring-"

func newStaging() staging {
	return staging{temporary: map[string]string{}, prefix: stagedPrefix + rand.Text()[:8]}
}

func (s *staging) add(destination string, content io.Reader, mode fs.FileMode, o owner) error {
	if _, twice := s.temporary[destination]; twice {
		return nil
	}
	// Its files' own modes say who may read them.
	if err := makeDir(filepath.Dir(destination), 0o755, unchangedOwner); err != nil {
		return err
	}
	// A restore that was killed has left files, which may fill the disk.
	for _, left := range filesIn(filepath.Dir(destination), stagedPrefix+"*") {
		if !strings.HasPrefix(filepath.Base(left), s.prefix) {
			_ = os.Remove(left)
		}
	}
	file, err := os.CreateTemp(filepath.Dir(destination), s.prefix)
	if err != nil {
		return err
	}
	defer file.Close()
	s.temporary[destination] = file.Name()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return errors.Join(o.give(file), file.Chmod(mode), file.Sync())
}

func (s *staging) paths() []string { return slices.Sorted(maps.Keys(s.temporary)) }

// commit sets aside the given files and all that is to be replaced, each in a
// new folder beside it, and moves the staged files into place.
func (s *staging) commit(leftovers []string) (setAside []string, err error) {
	aside := map[string]string{}
	for _, path := range slices.Concat(leftovers, s.paths()) {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		dir, name := filepath.Split(path)
		if aside[dir] == "" {
			aside[dir], err = os.MkdirTemp(dir, "before-restore-")
		}
		if err == nil {
			err = os.Rename(path, filepath.Join(aside[dir], name))
		}
		if err != nil {
			return nil, unfinished(err)
		}
	}
	for destination, temporary := range s.temporary {
		if err := errors.Join(os.Rename(temporary, destination), osfile.SyncDir(filepath.Dir(destination))); err != nil {
			return nil, unfinished(err)
		}
	}
	return slices.Sorted(maps.Values(aside)), nil
}

func unfinished(err error) error {
	return fmt.Errorf("the restore is half done; mend this and run it again with --replace: %w", err)
}

func (s *staging) discard() {
	for _, temporary := range s.temporary {
		_ = os.Remove(temporary) // after a commit there is none
	}
}

// makeDir leaves a folder that exists as it is.
func makeDir(path string, mode fs.FileMode, o owner) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(path), 0o755, unchangedOwner); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(o.give(dir), dir.Chmod(mode)) // whatever the umask
}
