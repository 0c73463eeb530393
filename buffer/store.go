// Package buffer is all that the gateway keeps on disk: a log of messages for
// the upstream, in two lanes, and small tables for sessions and the like.
//
// Writes gather in memory, where readers see them at once. One goroutine
// commits them in groups: at once if somebody waits, and otherwise late enough
// that what the upstream takes in time is never written at all.
package buffer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Store is one state directory's buffer. It is safe for concurrent use.
// Its locks are taken in the order in which they stand.
type Store struct {
	options Options
	clock   *clock.Clock
	log     *slog.Logger
	path    string // the file that is read

	// These are never closed.
	wake, appended, ping chan struct{}

	// commands lets one operation on dead letters, or one import, run at a time.
	commands sync.Mutex

	// writer is held for a whole commit, and guards what only commits use.
	writer       sync.Mutex
	dir          disk.Dir
	db           *disk.DB      // nil until the database can be written
	salvaged     *disk.Salvage // what the next database is to be made from, if one is needed
	spoiled      []disk.Source // damaged, and to be closed once it has been moved away
	stranger     bool          // a database in the directory is not the one in use
	thinners     [laneCount]thinner
	scratch      []byte
	gone         bool // the database was deleted from under us
	measured     time.Time
	ballast      int64
	damagedBytes int64

	// source changes only under both writer and sourceMu.
	sourceMu sync.RWMutex
	source   disk.Source

	// mu is never held across I/O.
	mu             sync.Mutex
	lanes          [laneCount]lane
	edits          edits
	unwritten      int // bytes of records and edits
	unwrittenEdits int
	group          *Commit
	schedule       schedule
	ledger         disk.Ledger // as last written
	generation     uint64      // rises when rows lose records
	quota          quota
	ackDelay       time.Duration
	wanted         int64 // room that a Change waits for
	thinnedOut     bool  // no more room can be made
	failure        error // why the last commit failed
	running        bool
	closed         bool
	epoch          clock.Epoch // the present boot's, as stored
	drops          drops
	deadLetters    deadLetters
	announcements  []announcement
	health
}

// Open locks a directory and opens the buffer in it, making both if need be.
// It does not read the backlog. A damaged or newer database, or a disk that
// takes no writes, is not an error: it becomes a warning. One that cannot be read is.
func Open(options Options) (*Store, error) {
	s := newStore(options)
	if s.quota.size < MinSize {
		return nil, fmt.Errorf("the buffer's max_size must be at least %d KiB", MinSize>>10)
	}
	if err := s.open(); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

func newStore(options Options) *Store {
	s := &Store{
		options: options, clock: options.Clock, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		wake: make(chan struct{}, 1), appended: make(chan struct{}, 1), ping: make(chan struct{}),
		dir: disk.Dir{Path: options.Dir}, source: &disk.Salvage{}, group: newCommit(),
		quota: quota{size: cmp.Or(options.MaxSize, DefaultMaxSize)}, ackDelay: options.AckDelay,
	}
	s.schedule.committed = time.Now()
	s.schedule.timer = time.AfterFunc(time.Hour, s.poke)
	s.schedule.timer.Stop()
	return s
}

// Reconfigure changes Options.MaxSize and Options.AckDelay. A backlog that no
// longer fits loses its QoS 0 as in any full buffer, and nothing else.
func (s *Store) Reconfigure(maxSize int64, ackDelay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ackDelay = ackDelay
	if size := max(MinSize, cmp.Or(maxSize, DefaultMaxSize)); size != s.quota.size {
		s.quota.size = size
		if s.quota.allowed >= s.quota.logShare() {
			s.quota.allowed = 0
		}
		s.tidyBy(time.Now())
	}
	s.poke()
}

// Close writes what is left, notes a clean end, and unlocks the directory. Run
// must have returned.
func (s *Store) Close() error {
	s.storeEpoch()
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil
	}
	if !s.options.ReadOnly && !s.reportsFull() {
		s.reportDrops()
	}
	s.closed, s.schedule.ledgerStale = true, true
	s.mu.Unlock()
	s.announce()

	s.writer.Lock()
	defer s.writer.Unlock()
	var err error
	if !s.options.ReadOnly {
		err = s.commit(true)
	}
	return errors.Join(err, s.release())
}

func (s *Store) release() error {
	s.schedule.timer.Stop()
	s.sourceMu.Lock()
	defer s.sourceMu.Unlock()
	err := s.closeSources()
	s.source, s.db = brokenSource{errClosed}, nil
	s.dir.Unlock()
	return err
}

func (s *Store) closeSources() error {
	for _, spoiled := range s.spoiled {
		_ = spoiled.Close() // its faults are known
	}
	s.spoiled = nil
	return s.source.Close()
}

var errClosed = errors.New("the buffer is closed")

// brokenSource stands in for a database that cannot be read.
type brokenSource struct{ err error }

func (b brokenSource) After(uint8, uint64) (disk.Row, bool, error) { return disk.Row{}, false, b.err }
func (b brokenSource) Pairs(uint8, string) ([]disk.Pair, error)    { return nil, b.err }
func (b brokenSource) Close() error                                { return nil }
