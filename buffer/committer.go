package buffer

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/recovery"
	"github.com/pulsegate/pulsegate/buffer/internal/writer"
)

// committer moves what memory holds to the files. Its methods need mu.
type committer struct {
	memory *memory
	ping   chan struct{} // never closed

	mu       sync.Mutex // held for a whole commit
	files    recovery.Files
	writer   writer.Writer
	ledger   disk.Ledger // as last written
	measured time.Time
}

// commit writes the present group.
func (c *committer) commit(everything bool) error {
	m := c.memory.lock()
	unacked, refused := m.commits.take(), m.upstream.refused
	lazy, cleanup := m.schedule.Begin(time.Now(), m.tables.LazySince, m.lanes.unsynced() > 0 || m.tables.Changed(), everything)
	m.mu.Unlock()
	err := c.writeAll(lazy, cleanup)
	if errors.Is(err, disk.ErrDamaged) || errors.Is(err, disk.ErrDeleted) {
		err = c.recover(err)
		if err == nil {
			err = c.writeAll(lazy, cleanup)
		}
	}
	if disk.IsFull(err) {
		c.makeRoom()
	}
	if err != nil {
		c.prune()
	}
	err = c.explain(err)

	m.lock()
	failedBefore, limit := m.failure != nil, max(0, min(m.quota.Damaged, m.quota.ThinTo()-m.logBytes()-m.quota.Memory))
	m.failure = err
	if err == nil {
		m.prunedTo = 0
		for i, saved := range refused {
			m.upstream.refused[i] = m.upstream.refused[i][len(saved):]
		}
	}
	if err != nil && cleanup {
		m.schedule.CleanBy(time.Now())
	}
	m.schedule.End(time.Now(), unacked+m.commits.load.Unacked, err != nil)
	for m.commits.taken > 0 {
		m.commits.finishFirst(err)
	}
	m.finishSafe()
	m.mu.Unlock()
	m.wakeCommitter() // to set the timer
	if err != nil && !failedBefore {
		c.files.Log.Error("the buffer cannot write; until it can, QoS 1 and 2 are refused unless the upstream takes them", "dir", c.files.Path, "error", err)
	} else if err == nil && failedBefore {
		c.files.Log.Info("the buffer can write again", "dir", c.files.Path)
	}
	if c.files.DamagedBytes > limit { // it has only what the log does not need yet
		c.files.LimitDamaged(limit)
	}
	return err
}

// prune forgets the deletions of keys that the database never had. While it
// cannot be written, they would pile up for as long as keys are made and deleted.
func (c *committer) prune() {
	m := c.memory.lock()
	grown := m.tables.Unwritten >= m.prunedTo+m.quota.Memory/2
	_, edits := m.tables.Take(false)
	m.mu.Unlock()
	if !grown {
		return
	}
	for key, e := range edits {
		if !e.Deleted {
			continue
		}
		c.answerPing()
		var pairs []disk.Pair // with no values, which may be large
		_, err := c.files.Read(func(source disk.Source) (err error) {
			pairs, err = source.Pairs(disk.Query{Table: key.Table, From: key.Name, Limit: 1})
			return err
		})
		if err != nil {
			break
		}
		if len(pairs) == 0 || pairs[0].Key != key.Name {
			m.locked(func() { m.tables.Cancel(key) })
		}
	}
	m.locked(func() { m.prunedTo = m.tables.Unwritten })
}

// explain names the common causes plainly, which SQLite does not.
func (c *committer) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case disk.IsFull(err):
		err = errors.New("the disk is full")
	case errors.Is(err, syscall.EROFS) || errors.Is(unix.Access(c.files.Path, unix.W_OK), syscall.EROFS):
		err = errors.New("the filesystem is read-only")
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// writeAll writes all that waits in memory, which may be more than the groups that were taken.
func (c *committer) writeAll(lazy, cleanup bool) error {
	if err := c.connect(); err != nil {
		return err
	}
	if !cleanup && c.appendToTail(lazy) {
		return nil
	}
	m := c.memory.lock()
	j := m.newJob(c.ledger)
	m.takeWrites(j, c.ledger, lazy, cleanup)
	m.mu.Unlock()
	j.Force = j.Force || c.files.TailUsed
	return c.write(j)
}

// writeLedger commits nothing new: only the totals, and a cleanup if asked.
func (c *committer) writeLedger(cleanup bool) error {
	m := c.memory.lock()
	j := m.newJob(c.ledger)
	j.Edits = m.unwrittenAside()
	m.mu.Unlock()
	j.Force, j.Cleanup, j.Lanes[Priority].Trim, j.Lanes[Normal].Trim = true, cleanup, cleanup, cleanup
	return c.write(j)
}

// write runs j, and brings memory into line with what became of it.
func (c *committer) write(j *writer.Job) error {
	err := c.writer.Write(c.files.DB, j)
	if err == nil && j.Written > 0 {
		c.ledger = j.Ledger
		c.files.NoteCommit(c.ledger.Commit)
	}
	if err == nil && j.Whole {
		c.files.EndLap()
	}
	m := c.memory.lock()
	m.finishJob(j, c.ledger, err)
	m.exhausted = c.writer.Exhausted
	for i := range m.lanes {
		if m.lanes[i].Waiting == 0 {
			c.writer.Drained(i)
		}
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	c.setLimits()
	if j.Dropped.Count > 0 {
		c.findOldest()
	}
	if j.Cleanup && c.files.BallastBytes > j.Quota.Ballast {
		c.measure()
	}
	stillTooLarge := j.Cleanup && !j.Again && c.files.DB.FileSizes()+c.files.BallastBytes+j.Quota.Tail > j.Quota.Size
	if j.Released || stillTooLarge {
		// Only a checkpoint gives back what was released. If it fails, the WAL merely stays large.
		if err := c.files.DB.ShrinkWAL(); err == nil {
			_ = c.writeLedger(false)
		}
	}
	return nil
}

// findOldest looks up the first waiting record of each lane. Damage that it
// meets is left for a reader to find.
func (c *committer) findOldest() {
	for i := range c.memory.lanes {
		l, acked := &c.memory.lanes[i], uint64(0)
		c.memory.locked(func() { acked = l.Acked })
		b, _ := disk.RecordsAfter(c.files.Source(), uint8(i), acked)
		c.memory.locked(func() {
			if len(b.Data) > 0 && l.Acked == acked {
				l.Oldest = b.FirstStamp()
			}
		})
	}
}

// release takes mu itself.
func (c *committer) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory.timer.Stop()
	return c.files.Close()
}
