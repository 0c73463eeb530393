package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/osfile"
)

const (
	databaseName = "buffer.db"
	lockName     = "buffer.lock"
	ballastName  = "buffer.ballast"
	partialName  = "buffer.partial"
	rebuiltName  = "buffer.rebuilt"
	damagedName  = "buffer.damaged.db"
	asideName    = "buffer.aside-%d.db"

	importedSuffix = ".imported"

	// TailSuffix ends the name of a database's tail.
	TailSuffix = "-tail"
)

// companions end the names of the files that belong to a database.
var companions = []string{walSuffix, TailSuffix}

// ErrLocked means that another process holds the directory.
var ErrLocked = errors.New("another pulsegate process is using this state_dir")

// Dir is the directory that holds the database and its companions.
type Dir struct {
	Path string
	// BallastBytes and DamagedBytes are the most that those files take.
	BallastBytes, DamagedBytes int64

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

// Displaced reports whether an open file's name now means another file, or none.
func Displaced(file *os.File) bool {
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
	if d.writable && !Displaced(d.lock) {
		return nil
	}
	if !exists(d.Path) {
		if err := os.MkdirAll(d.Path, 0o700); err != nil {
			return err
		}
		if err := osfile.SyncDir(filepath.Dir(filepath.Clean(d.Path))); err != nil {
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

// LockUnchanged takes the directory without writing to it. how is LOCK_EX or LOCK_SH.
func (d *Dir) LockUnchanged(how int) error {
	file, err := os.Open(d.file(lockName))
	if err == nil {
		return d.hold(file, how)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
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
	d.lock.Close() // harmless if it is nil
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

// CreateTail makes an empty file for the database's tail.
func (d *Dir) CreateTail() (*os.File, error) { return d.create(databaseName+TailSuffix, os.O_TRUNC) }

// OpenRegular is os.Open for nothing but a regular file: a named pipe would never open.
func OpenRegular(path string) (*os.File, error) {
	err := checkRegular(path)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	return err
}

// Sync makes the directory's entries durable.
func (d *Dir) Sync() error { return osfile.SyncDir(d.Path) }

// NoteCommit records outside the database that a commit was synced. SQLite
// passes over a damaged WAL in silence, and this is how the loss is noticed.
// The note is not synced: one that lags or is lost accuses nobody.
func (d *Dir) NoteCommit(commit uint64) {
	_, _ = d.lock.WriteAt(seal(nil, nil, binary.BigEndian.AppendUint64(nil, commit)), 0)
}

// NotedCommit returns a commit that the database must have reached.
func (d *Dir) NotedCommit() uint64 {
	var sealed [12]byte
	_, _ = d.lock.ReadAt(sealed[:], 0) // the checksum tells
	if value, err := unseal(nil, sealed[:]); err == nil {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

func (d *Dir) forgetCommits() error {
	d.NoteCommit(0)
	return d.lock.Sync()
}

// rename moves a database, and those of the given companions that it has.
func (d *Dir) rename(from, to string, suffixes ...string) error {
	for _, suffix := range suffixes {
		if err := os.Rename(from+suffix, to+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return cmp.Or(os.Rename(from, to), d.Sync())
}

// SetAside renames the database, untouched, and returns its new path.
func (d *Dir) SetAside() (string, error) {
	if err := d.forgetCommits(); err != nil { // or a power cut would leave it Vanished
		return "", err
	}
	for n := 1; ; n++ {
		if name := fmt.Sprintf(asideName, n); !exists(d.file(name)) && !exists(d.file(name)+importedSuffix) {
			return d.file(name), d.rename(d.Database(), d.file(name), companions...)
		}
	}
}

// Aside lists the databases that were set aside and are not yet imported.
func (d *Dir) Aside() (paths []string) {
	entries, _ := os.ReadDir(d.Path) // a directory that cannot be read shows none
	for _, entry := range entries {
		if aside, _ := filepath.Match(strings.Replace(asideName, "%d", "*", 1), entry.Name()); aside {
			paths = append(paths, d.file(entry.Name()))
		}
	}
	return paths
}

// MarkImported renames a database so that Aside no longer lists it.
func (d *Dir) MarkImported(path string) error {
	return d.rename(path, path+importedSuffix, companions...)
}
