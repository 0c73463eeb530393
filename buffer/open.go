package buffer

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"syscall"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// open runs before the Store is shared. It only reads until it knows what it
// has found, so that a newer or damaged database is left as it was.
func (s *Store) open() error {
	if err := s.lock(); err != nil {
		return err
	}
	s.path = s.dir.Current()
	s.stranger = !s.dir.Exists() && !s.dir.Vanished()
	var newer error
	if !s.stranger {
		if newer = s.load(s.dir.NotedCommit()); errors.Is(newer, disk.ErrNewer) && !s.options.ReadOnly {
			s.stranger = true
			s.log.Warn("starting with an empty buffer, and setting the old one aside", "error", newer)
		} else if newer != nil {
			return newer
		}
	}
	if s.stranger {
		s.salvaged = &disk.Salvage{}
		s.restore(disk.Ledger{})
	}
	if err := errors.Join(s.loadEpochs(), s.loadDeadLetters(), s.loadDrops(), s.loadDamage()); err != nil {
		return err
	}
	s.findOldest()
	s.aside = s.dir.Aside()
	s.storeEpoch()
	// Copying a damaged database may take long, so that is left for Run.
	if !s.options.ReadOnly && (s.stranger || s.salvaged == nil) {
		_ = s.commit(false) // a failure is a state, with a warning
	}
	s.measure()
	s.meters.start(s.logBytes())
	return nil
}

// lock fails for faults of the set-up, and not for faults of the disk.
func (s *Store) lock() error {
	if s.options.ReadOnly {
		return s.dir.LockUnchanged(false)
	}
	err := s.dir.Lock()
	if errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EIO) || disk.IsFull(err) {
		return s.dir.LockUnchanged(true)
	}
	if err == nil {
		_ = s.dir.FinishRebuild() // else Current names the file, and connect tries again
	}
	return err
}

// load reads the totals of s.path, which must have reached a certain commit.
func (s *Store) load(commit uint64) error {
	view, ledger, err := disk.Inspect(s.path)
	if err == nil && ledger.Commit < commit {
		view.Close()
		err = fmt.Errorf("%w: its last %d commits are missing", disk.ErrDamaged, commit-ledger.Commit)
	}
	if err == nil {
		s.source = view
		s.restore(ledger)
		return nil
	}
	if errors.Is(err, disk.ErrNewer) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrInvalid) {
		return err
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errGone
	}
	found, searchErr := disk.OpenSalvage(s.path, s.progress)
	if searchErr != nil {
		return searchErr
	}
	s.source, s.salvaged = found, found
	s.restore(found.Ledger)
	s.uncounted = found.Ledger.Commit == 0 || found.Ledger.Commit < commit || found.Ledger.Open
	return s.recount(found, err)
}

func (s *Store) restore(ledger disk.Ledger) {
	s.ledger = ledger
	s.previous = PreviousRun{Clean: !ledger.Running, LastSeen: ledger.Seen}
	for i, totals := range ledger.Lanes {
		s.lanes[i] = lane{
			stream: newStream(), last: totals.Last, acked: totals.Acked, handed: totals.Acked, saved: totals.Acked,
			waiting: totals.Waiting, bytes: totals.Bytes,
		}
		if totals.Bytes > 0 {
			s.lanes[i].stored = totals.Last
			s.planTidy(&s.lanes[i])
		}
	}
	s.noteDropped(causeFull, ledger.Thinned.Count, ledger.Thinned.From, ledger.Thinned.To)
	s.drops.total = ledger.Dropped
}

// connect makes the database writable, if it is not. The caller holds writer.
func (s *Store) connect() error {
	if s.db != nil {
		return nil
	}
	if s.source == (brokenSource{errClosed}) {
		return errClosed
	}
	if err := s.dir.Lock(); err != nil {
		return err
	}
	if err := s.dir.FinishRebuild(); err != nil {
		return err
	}
	s.path = s.dir.Database()
	if s.salvaged == nil && !s.dir.Exists() { // deleted before it could be written
		if err := s.salvage(errGone); err != nil {
			return err
		}
	}
	if s.salvaged != nil {
		if err := s.rebuild(); err != nil {
			return err
		}
	}
	db, err := s.openWritable()
	if err != nil {
		return err
	}
	// A sync that failed before may have left pages in the kernel's cache that
	// never reached the disk. The checkpoint writes them again.
	s.db, s.damagedBytes = db, math.MaxInt64
	if err = s.writeLedger(false); err == nil {
		err = db.Checkpoint()
	}
	if err != nil {
		s.db = nil
	}
	return err
}

// openWritable replaces the source. SQLite must not have one file open in two
// ways at once, so readers wait in between.
func (s *Store) openWritable() (*disk.DB, error) {
	s.sourceMu.Lock()
	defer s.sourceMu.Unlock()
	if db, ok := s.source.(*disk.DB); ok {
		return db, nil
	}
	_ = s.closeSources() // they were only read
	db, err := disk.Open(s.path)
	if err == nil {
		s.source = db
		return db, nil
	}
	if view, _, viewErr := disk.Inspect(s.path); viewErr == nil {
		s.source = view
	} else {
		s.source = brokenSource{viewErr}
	}
	return nil, err
}

// rebuild makes a new database: an empty one, or a copy of what was salvaged.
func (s *Store) rebuild() error {
	if s.stranger && s.dir.Exists() {
		path, err := s.dir.SetAside()
		if err != nil {
			return err
		}
		s.log.Warn("a database was set aside untouched; `pulsegate buffer import` takes its messages back", "file", path)
		s.mu.Lock()
		s.aside = append(s.aside, path)
		s.mu.Unlock()
	}
	s.mu.Lock()
	ledger := s.newJob().ledger
	s.mu.Unlock()
	ledger.Open = false
	if !s.stranger {
		s.dir.LimitDamaged(0)
	}
	if err := s.dir.Rebuild(s.salvaged, &ledger, s.noteDamage, s.progress); err != nil {
		return err
	}
	s.salvaged, s.stranger = nil, false
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger, s.epoch.Boot, s.drops.changed = ledger, 0, true
	for i, totals := range ledger.Lanes {
		l := &s.lanes[i]
		l.bytes, l.trimmed = totals.Bytes, totals.Acked
	}
	s.storeEpochLocked()
	s.edit(editDelete, damageKey, nil)
	return nil
}
