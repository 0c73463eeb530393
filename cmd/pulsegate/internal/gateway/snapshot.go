package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	bufferFile  = "buffer.db"
	historyFile = history.FileName
	// The start of the name of a folder in which a copy is made.
	scratchPrefix = "pulsegate-snapshot-"
)

type database interface {
	Snapshot(ctx context.Context, path string) error
}

// snapshots copies the databases in a state_dir, one at a time.
type snapshots struct {
	dir       string
	databases map[string]database
	mu        sync.Mutex
}

// newSnapshots deletes any copy that a crash left behind. The caller holds dir.
func newSnapshots(dir string, databases map[string]database) *snapshots {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
	return &snapshots{dir: dir, databases: databases}
}

// open returns a copy that has no name, and so goes away when it is closed.
func (s *snapshots) open(ctx context.Context, name string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	source, ok := s.databases[name]
	if !ok {
		return nil, fmt.Errorf("there is no database %q", name)
	}
	scratch, err := s.scratch(name)
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	path := filepath.Join(scratch, name)
	if err := source.Snapshot(ctx, path); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// scratch makes a folder where the copy leaves the gateway room to go on. The
// temporary folder comes second, because on a small box it is RAM.
func (s *snapshots) scratch(name string) (string, error) {
	var size uint64
	for _, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(filepath.Join(s.dir, name+suffix)); err == nil {
			size += uint64(info.Size())
		}
	}
	for _, dir := range []string{s.dir, os.TempDir()} {
		var disk unix.Statfs_t
		if unix.Statfs(dir, &disk) != nil || disk.Bavail*uint64(disk.Bsize) < 2*size {
			continue
		}
		if scratch, err := os.MkdirTemp(dir, scratchPrefix); err == nil {
			return scratch, nil
		}
	}
	return "", fmt.Errorf("neither %s nor %s has %s free for a copy of %s; stop the gateway, and run the backup with TMPDIR on a larger disk",
		s.dir, os.TempDir(), words.Bytes(int64(2*size)), name)
}

// Snapshot passes a consistent copy of each of a gateway's databases to add,
// whether the gateway is running, is stopped or has never run.
func Snapshot(ctx context.Context, file *config.File, add func(name string, size int64, content io.Reader) error) error {
	running := control.Client{Dir: file.StateDir}
	for _, name := range []string{bufferFile, historyFile} {
		err := running.Snapshot(ctx, name, add)
		if errors.Is(err, control.ErrNotRunning) {
			err = snapshotStopped(ctx, file, name, add)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func snapshotStopped(ctx context.Context, file *config.File, name string, add func(string, int64, io.Reader) error) error {
	if _, err := os.Stat(filepath.Join(file.StateDir, name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	c, err := clock.System()
	if err != nil {
		return err
	}
	var stopped interface {
		database
		io.Closer
	}
	if name == bufferFile {
		stopped, err = openStoppedBuffer(file, c, ReadOnly)
	} else {
		stopped, err = history.Open(history.Options{Dir: file.StateDir, Clock: c, ReadOnly: true})
	}
	if err != nil {
		return fmt.Errorf("open %s in %s: %w", name, file.StateDir, err)
	}
	defer stopped.Close()
	copied, err := (&snapshots{dir: file.StateDir, databases: map[string]database{name: stopped}}).open(ctx, name)
	if err != nil {
		return err
	}
	defer copied.Close()
	info, err := copied.Stat()
	if err != nil {
		return err
	}
	return add(name, info.Size(), copied)
}
