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
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/quota"
	"github.com/pulsegate/pulsegate/buffer/internal/recovery"
	"github.com/pulsegate/pulsegate/buffer/internal/writer"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Store is one state directory's buffer. It is safe for concurrent use.
type Store struct {
	options Options
	clock   *clock.Clock
	decoder
	tableReader

	// The locks of these parts are taken in this order.
	importing sync.Mutex // keeps an import and the pruning of boots apart
	deadLetters
	committer committer
	memory    memory
}

// Open locks a directory and opens the buffer in it, making both if need be.
// It does not read the backlog. A damaged or newer database, or a disk that
// takes no writes, is not an error: it becomes a warning. One that cannot be read is.
func Open(options Options) (*Store, error) {
	s := newStore(options)
	if s.memory.quota.Size < MinSize {
		return nil, fmt.Errorf("the buffer's max_size must be at least %d KiB", MinSize>>10)
	}
	if err := s.open(); err != nil {
		return nil, errors.Join(err, s.committer.release())
	}
	return s, nil
}

func newStore(options Options) *Store {
	s := &Store{options: options, clock: options.Clock}
	s.decoder = decoder{clock: s.clock, gateway: options.Gateway}
	s.tableReader = tableReader{&s.memory, &s.committer}
	s.deadLetters = deadLetters{memory: &s.memory, committer: &s.committer, tables: s.tableReader, decoder: &s.decoder}
	s.queues.Table = asideRows{&s.deadLetters}
	s.memory = memory{
		clock: s.clock, readOnly: options.ReadOnly, wake: make(chan struct{}, 1), appended: make(chan struct{}, 1), acked: make(chan struct{}, 1),
		aside:   asideTotals{bySender: map[Sender]int64{}, thinnable: map[Sender]int64{}, referrers: map[referrer]bool{}},
		commits: commits{open: newCommit()}, quota: quota.New(cmp.Or(options.MaxSize, DefaultMaxSize)), drops: drops.Counter{Clock: s.clock},
	}
	s.memory.schedule.AckDelay = options.AckDelay
	s.memory.timer = time.AfterFunc(time.Hour, s.memory.wakeCommitter)
	s.memory.timer.Stop()
	s.committer = committer{memory: &s.memory, ping: make(chan struct{}), writer: writer.Writer{Clock: s.clock, BeforeSync: options.BeforeSync}}
	s.committer.files = recovery.Files{
		Dir: disk.Dir{Path: options.Dir}, Log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), Progress: s.committer.answerPing,
	}
	return s
}

// open runs before the Store is shared.
func (s *Store) open() error {
	c, m := &s.committer, &s.memory
	found, err := c.files.Open(s.options.ReadOnly)
	if err == nil {
		err = c.resume(found)
	}
	if err != nil {
		return err
	}
	epochs, err := s.storedEpochs()
	s.clock.Restore(epochs)
	loadDrops := func(_ string, value []byte) error { return m.drops.Load(value) }
	if err := errors.Join(err, s.loadDeadLetters(), s.Scan(dropsTable, loadDrops), s.Scan(damageTable, m.loadDamage)); err != nil {
		return err
	}
	c.findOldest()
	m.health.aside = c.files.Aside()
	m.locked(m.storeEpoch)
	// Copying a damaged database may take long, so that is left for Run.
	if !s.options.ReadOnly && !c.files.Salvaging() {
		_ = c.commit(false) // a failure is a state, with a warning
	}
	c.measure()
	m.health.meters.start(m.logBytes())
	m.beginCatchUp()
	return nil
}

// Reconfigure changes Options.MaxSize and Options.AckDelay. A backlog that no
// longer fits loses its QoS 0 as in any full buffer, and nothing else.
func (s *Store) Reconfigure(maxSize int64, ackDelay time.Duration) {
	m := s.memory.lock()
	defer m.mu.Unlock()
	m.schedule.AckDelay = ackDelay
	if q := quota.New(max(MinSize, cmp.Or(maxSize, DefaultMaxSize))); q.Size != m.quota.Size {
		if m.quota.DiskIsShort() {
			q.Room = min(q.Room, m.quota.Room)
		}
		m.quota, m.limits = q, nil
		m.beginCatchUp()
		m.schedule.CleanBy(time.Now())
	}
	m.wakeCommitter()
}
