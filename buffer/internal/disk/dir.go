package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	databaseName = "buffer.db"
	lockName     = "buffer.lock"
	ballastName  = "buffer.ballast"
	partialName  = "buffer.partial"
	rebuiltName  = "buffer.rebuilt"
	damagedName  = "buffer.damaged.db"
	asideName    = "buffer.aside-%d.db"

	// ImportedSuffix ends the name of a database that has been imported.
	ImportedSuffix = ".imported"
)

// ErrLocked means that another process holds the directory.
var ErrLocked = errors.New("another pulsegate process is using this state_dir")

// Dir is the directory that holds the database and its companions.
type Dir struct {
	Path string

	lock     *os.File
	writable bool
}

func (d *Dir) file(name string) string { return filepath.Join(d.Path, name) }

// Database returns the path of the database.
func (d *Dir) Database() string { return d.file(databaseName) }

// Current returns the file that holds the data, which is not Database if a
// rebuild was interrupted at its last step.
func (d *Dir) Current() string {
	if exists(d.file(rebuiltName)) {
		return d.file(rebuiltName)
	}
	return d.Database()
}

// Exists reports whether there is a database, or the remains of one.
func (d *Dir) Exists() bool { return exists(d.Current()) }

// Vanished reports whether there was a database, and now is none.
func (d *Dir) Vanished() bool {
	return !d.Exists() && (d.NotedCommit() > 0 || exists(d.Database()+walSuffix))
}

// displaced reports whether an open file's name now means another file, or none.
func displaced(file *os.File) bool {
	named, err := os.Stat(file.Name())
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	held, err := file.Stat()
	return err == nil && !os.SameFile(named, held)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Lock makes the directory if need be, and takes it for writing: again, if
// the lock has been deleted.
func (d *Dir) Lock() error {
	if d.writable && !displaced(d.lock) {
		return nil
	}
	if !exists(d.Path) {
		if err := os.MkdirAll(d.Path, 0o700); err != nil {
			return err
		}
		if err := (&Dir{Path: filepath.Dir(filepath.Clean(d.Path))}).sync(); err != nil {
			return err
		}
	}
	file, err := d.create(lockName, 0)
	if err != nil {
		return err
	}
	d.Unlock()
	if err := d.hold(file, unix.LOCK_EX); err != nil {
		return err
	}
	d.writable = true
	_ = os.Remove(d.file(partialName)) // seldom there
	return nil
}

// LockUnchanged takes the directory without writing to it: alone, or along
// with other readers.
func (d *Dir) LockUnchanged(alone bool) error {
	file, err := os.Open(d.file(lockName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case alone:
		return d.hold(file, unix.LOCK_EX)
	}
	return d.hold(file, unix.LOCK_SH)
}

func (d *Dir) hold(file *os.File, how int) error {
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if err == nil {
		d.lock = file
		return nil
	}
	file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return fmt.Errorf("lock %s: %w", file.Name(), err)
}

// Unlock lets the directory go.
func (d *Dir) Unlock() {
	if d.lock != nil {
		d.lock.Close()
	}
	d.lock, d.writable = nil, false
}

// create gives what root makes to the directory's owner, so that a command run
// with sudo does not shut the service out.
func (d *Dir) create(name string, flag int) (*os.File, error) {
	file, err := os.OpenFile(d.file(name), os.O_RDWR|os.O_CREATE|flag, 0o600)
	var owner unix.Stat_t
	if err == nil && os.Geteuid() == 0 && unix.Stat(d.Path, &owner) == nil {
		_ = file.Chown(int(owner.Uid), int(owner.Gid)) // some filesystems have no owners
	}
	return file, err
}

func (d *Dir) sync() error {
	dir, err := os.Open(d.Path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// NoteCommit records outside the database that a commit was synced. SQLite
// passes over a damaged WAL in silence, and this is how the loss is noticed.
// The note is not synced: one that lags or is lost accuses nobody.
func (d *Dir) NoteCommit(commit uint64) {
	_, _ = d.lock.WriteAt(seal(nil, nil, binary.BigEndian.AppendUint64(nil, commit)), 0)
}

// NotedCommit returns a commit that the database must have reached.
func (d *Dir) NotedCommit() uint64 {
	var sealed [12]byte
	if d.lock != nil {
		_, _ = d.lock.ReadAt(sealed[:], 0) // the checksum tells
	}
	if value, err := unseal(nil, sealed[:]); err == nil {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

func (d *Dir) forgetCommits() error {
	d.NoteCommit(0)
	return d.lock.Sync()
}

// move renames the database and its WAL, as far as they exist.
func (d *Dir) move(name string) error {
	if exists(d.Database()) {
		if exists(d.Database() + walSuffix) {
			if err := os.Rename(d.Database()+walSuffix, d.file(name)+walSuffix); err != nil {
				return err
			}
		}
		return os.Rename(d.Database(), d.file(name))
	}
	// A WAL with no database must not be applied to the next one.
	if err := os.Remove(d.Database() + walSuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SetAside renames the database, untouched, and returns its new path.
func (d *Dir) SetAside() (string, error) {
	if err := d.forgetCommits(); err != nil { // or a power cut would leave it Vanished
		return "", err
	}
	for n := 1; ; n++ {
		if name := fmt.Sprintf(asideName, n); !exists(d.file(name)) && !exists(d.file(name)+ImportedSuffix) {
			return d.file(name), errors.Join(d.move(name), d.sync())
		}
	}
}

// Aside lists the databases that were set aside and are not yet imported.
func (d *Dir) Aside() (paths []string) {
	entries, _ := os.ReadDir(d.Path) // a directory that cannot be read shows none
	prefix, suffix, _ := strings.Cut(asideName, "%d")
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && strings.HasSuffix(entry.Name(), suffix) {
			paths = append(paths, d.file(entry.Name()))
		}
	}
	return paths
}

// MarkImported renames a database and its WAL so that Aside no longer lists it.
func (d *Dir) MarkImported(path string) error {
	if err := os.Rename(path, path+ImportedSuffix); err != nil {
		return err
	}
	if err := os.Rename(path+walSuffix, path+ImportedSuffix+walSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.sync()
}
