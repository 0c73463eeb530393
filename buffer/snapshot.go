package buffer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// Snapshot writes to path a database that needs no other file, and holds all
// that was acknowledged before the call. Commits go on meanwhile. It works in a
// temporary folder beside path.
func (s *Store) Snapshot(ctx context.Context, path string) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), ".snapshot-")
	if err != nil {
		return fmt.Errorf("copy the buffer: %w", err)
	}
	defer os.RemoveAll(dir)
	copied := (&disk.Dir{Path: dir}).Database()

	if !s.options.ReadOnly {
		_ = s.Flush() // for the latest verdicts; a full disk is no reason to give no backup
	}
	s.committer.mu.Lock()
	finish, err := s.committer.files.Copy(copied)
	s.committer.mu.Unlock()
	if err == nil {
		err = finish(ctx)
	}
	if err != nil {
		return fmt.Errorf("copy the buffer: %w", err)
	}
	// The copy is as a crash would leave it. Opening it and stopping cleanly makes it one file.
	other, err := Open(Options{Dir: dir, Gateway: s.options.Gateway, Clock: s.clock, MaxSize: 1 << 50})
	if err != nil {
		return fmt.Errorf("open the copy of the buffer: %w", err)
	}
	other.storeRosterID(copiedRoster) // this box goes on to give verdicts that the copy knows nothing of
	other.memory.locked(func() { other.memory.running = true })
	if err := other.Close(); err != nil {
		return errors.Join(errors.New("finish the copy of the buffer"), err)
	}
	return os.Rename(copied, path)
}
