// Package recovery keeps a database readable and, when the disk allows,
// writable: it salvages a damaged one, replaces a deleted one, and sets a
// foreign one aside.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"syscall"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/tail"
)

// Files is the database of one directory. Read is safe for concurrent use; the
// rest is for one goroutine at a time.
type Files struct {
	disk.Dir
	Log      *slog.Logger
	Progress func()     // called often during long work
	DB       *disk.DB   // nil until the database can be written
	Tail     *tail.File // nil unless it can be written
	TailUsed bool       // the tail has, or may have, commits that the database lacks

	path      string        // the file that is read
	salvaged  *disk.Salvage // what the next database is to be made from, if one is needed
	damaged   []disk.Source // to be closed once their file has been moved away
	strayTail bool          // format 1 knows no tail, so the one beside it is of a database that it set aside
	foreign   bool          // a database in the directory is not the one in use

	mu     sync.RWMutex
	source disk.Source
	err    error // why there is no source
}

var errClosed = errors.New("the buffer is closed")

// Found describes a database at start.
type Found struct {
	disk.Ledger
	Lap       tail.Lap // the commits that follow those of the database
	Damage    error    // why it had to be salvaged or replaced
	Uncounted bool     // the ledger may not know of every record
}

// Open locks the directory and reads its database. It changes no database, so
// that a newer or damaged one is left as it was.
func (f *Files) Open(readOnly bool) (Found, error) {
	if err := f.lock(readOnly); err != nil {
		return Found{}, err
	}
	var found Found
	var err error
	switch {
	case f.Vanished():
		found = Found{Damage: disk.ErrDeleted, Uncounted: true}
	case f.Exists():
		found, err = f.Load(f.Current(), f.Database(), f.NotedCommit())
		if readOnly || !errors.Is(err, disk.ErrNewer) {
			return found, err
		}
		f.Log.Warn("starting with an empty buffer, and setting the old one aside", "error", err)
	}
	f.salvaged, f.foreign = &disk.Salvage{}, true
	f.source = f.salvaged
	return found, nil
}

// lock fails for faults of the set-up, and not for faults of the disk.
func (f *Files) lock(readOnly bool) error {
	if readOnly {
		return f.LockUnchanged(syscall.LOCK_SH)
	}
	err := f.Lock()
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EIO) || disk.IsFull(err) {
		return f.LockUnchanged(syscall.LOCK_EX)
	}
	return err
}

// Load reads the database at path, and the tail of the one at name. If they
// were in use, together they must reach the commit that was noted.
func (f *Files) Load(path, name string, noted uint64) (found Found, err error) {
	f.path = path
	view, ledger, damage := disk.Inspect(path)
	if damage != nil && !errors.Is(damage, disk.ErrDamaged) {
		return found, damage
	} else if damage == nil {
		f.source = view
	}
	lap, err := tail.Read(name)
	if err != nil {
		return found, err
	}
	latest := lap.Ledger()
	follows := len(lap) > 0 && latest.Lap == ledger.Lap
	f.strayTail = damage == nil && len(lap) > 0 && ledger.Lap == 0
	if damage == nil && ledger.Open && !follows && !f.strayTail && ledger.Commit < max(noted, latest.Commit) {
		damage = fmt.Errorf("%w: its last commits are missing", disk.ErrDamaged)
		_ = f.closeSources() // it was only read
	}
	if damage != nil {
		f.salvaged, err = disk.OpenSalvage(path, f.Progress)
		if err != nil {
			return found, err
		}
		f.source, f.err, ledger = f.salvaged, nil, f.salvaged.Ledger
		follows = len(lap) > 0 && (latest.Lap == ledger.Lap || latest.Commit > ledger.Commit)
	}
	found = Found{Ledger: ledger, Damage: damage, Uncounted: damage != nil && (ledger.Commit == 0 || ledger.Commit < noted || ledger.Open)}
	if !follows {
		return found, nil
	}
	if latest.Commit > ledger.Commit {
		found.Ledger = latest
	}
	f.TailUsed, found.Lap, found.Uncounted = true, lap, found.Commit < noted
	if found.Uncounted || !lap.Whole() {
		found.Damage = cmp.Or(damage, fmt.Errorf("%w: commits are missing from its tail", disk.ErrDamaged))
	}
	return found, nil
}

// EndLap notes that the database has all that the tail has.
func (f *Files) EndLap() {
	f.TailUsed = false
	if f.Tail != nil {
		f.Tail.Rewind()
	}
}

// CloseTail stops using the tail, until OpenTail.
func (f *Files) CloseTail() {
	if f.Tail != nil {
		_ = f.Tail.Close() // each write was synced
	}
	f.Tail = nil
}

// OpenTail makes a new tail, unless the old one is still needed. Without one, commits merely cost more.
func (f *Files) OpenTail(size int64) {
	if !f.TailUsed {
		f.CloseTail()
		f.Tail, _ = tail.Create(&f.Dir, size)
	}
}

// RemoveTail deletes a tail that the database does not need.
func (f *Files) RemoveTail() {
	if f.TailUsed {
		return
	}
	f.CloseTail()
	path := f.Database() + disk.TailSuffix
	if aside := f.Aside(); f.strayTail && len(aside) > 0 {
		_ = os.Rename(path, aside[len(aside)-1]+disk.TailSuffix)
	}
	_ = os.Remove(path) // seldom there
	f.strayTail = false
}

// Read runs read on the present source, and returns that too.
func (f *Files) Read(read func(disk.Source) error) (disk.Source, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.source == nil {
		return nil, f.err
	}
	return f.source, read(f.source)
}

// Source returns what Read would read.
func (f *Files) Source() disk.Source { return f.source }

// Salvaging reports whether rows come straight from a damaged file, which the next Connect copies.
func (f *Files) Salvaging() bool { return f.salvaged != nil && !f.foreign }

// Recover stops using SQLite on a damaged or deleted file. What is whole in a
// damaged one is read straight from its pages. Readers wait for recount.
func (f *Files) Recover(recount func(disk.Source) error) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err = os.Stat(f.path)
	salvaged, foreign := &disk.Salvage{}, errors.Is(err, os.ErrNotExist)
	if db, ok := f.source.(*disk.DB); ok && db.Deleted() {
		foreign = db.Abandon()
	}
	if !foreign {
		salvaged, err = disk.OpenSalvage(f.path, f.Progress)
	}
	if err != nil && !foreign {
		return fmt.Errorf("search the damaged database: %w", err)
	}
	if err := recount(salvaged); err != nil {
		return errors.Join(err, salvaged.Close())
	}
	f.CloseTail()
	if foreign { // memory has all that the tail has
		f.TailUsed = false
		f.RemoveTail()
	}
	// Closing it now would let SQLite write to the file that is being read.
	f.damaged = append(f.damaged, f.source)
	f.source, f.salvaged, f.foreign, f.DB = salvaged, salvaged, foreign, nil
	return nil
}

// Rebuild makes a new database if one is needed, with the given ledger and what add puts in.
func (f *Files) Rebuild(ledger *disk.Ledger, trimmed [disk.Lanes]uint64, add func(*disk.DB) error) (rebuilt bool, err error) {
	if errors.Is(f.err, errClosed) {
		return false, errClosed
	}
	if err := f.Lock(); err != nil {
		return false, err
	}
	if err := f.FinishRebuild(); err != nil {
		return false, err
	}
	f.path = f.Database()
	if !f.foreign || !f.Exists() { // else it is set aside with its database
		f.RemoveTail()
	}
	switch {
	case f.salvaged == nil && !f.Exists():
		return false, disk.ErrDeleted
	case f.salvaged == nil:
		return false, nil
	case !f.foreign:
		f.LimitDamaged(0)
	case f.Exists():
		path, err := f.SetAside()
		if err != nil {
			return false, err
		}
		f.Log.Warn("a database was set aside untouched; `pulsegate buffer import` takes its messages back", "file", path)
	}
	if err := f.Dir.Rebuild(f.salvaged, ledger, trimmed, add, f.Progress); err != nil {
		return false, err
	}
	f.salvaged, f.foreign = nil, false
	return true, nil
}

// Connect sets DB. SQLite must not have one file open in two ways at once, so readers wait in between.
func (f *Files) Connect() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.DB, _ = f.source.(*disk.DB)
	if f.DB != nil {
		return nil
	}
	_ = f.closeSources() // they were only read
	f.DB, err = disk.Open(f.path)
	f.err = err
	if err == nil {
		f.source, f.DamagedBytes = f.DB, math.MaxInt64
	} else if view, _, viewErr := disk.Inspect(f.path); viewErr == nil {
		f.source = view
	}
	return err
}

// Copy is disk.Copy for the present database, if there is one.
func (f *Files) Copy(to string) (finish func(context.Context) error, err error) {
	if f.foreign {
		return func(context.Context) error { return nil }, nil
	}
	db, _ := f.source.(*disk.DB)
	return disk.Copy(db, f.path, to)
}

// Close closes the database and unlocks the directory.
func (f *Files) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.Unlock()
	if f.DB != nil {
		f.RemoveTail()
	}
	f.CloseTail()
	return f.closeSources()
}

func (f *Files) closeSources() (err error) {
	for _, source := range append(f.damaged, f.source) {
		if source != nil {
			err = source.Close() // only the last counts: the others' faults are known
		}
	}
	f.source, f.damaged, f.DB, f.err = nil, nil, nil, errClosed
	return err
}
