package buffer

import (
	"context"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/schedule"
)

// Run writes whatever falls due until ctx ends, and then all that is left. A
// failing disk does not end it.
func (s *Store) Run(ctx context.Context) error {
	c, m := &s.committer, s.memory.lock()
	m.running, m.ledgerStale = true, true
	m.schedule.CleanBy(time.Now()) // max_size may have been lowered
	m.mu.Unlock()
	c.mu.Lock()
	c.measure()
	c.mu.Unlock()
	var pruner sync.WaitGroup
	defer pruner.Wait()
	pruner.Go(func() {
		err := s.pruneEpochs(ctx)
		if err != nil && ctx.Err() == nil {
			c.files.Log.Warn("cannot forget old boots", "error", err)
		}
	})
	for {
		c.step()
		s.thinDeadLetters()
		s.copyReferred()
		s.announce()
		select {
		case <-m.wake:
		case <-c.ping:
		case <-s.clock.Changed():
			m.locked(m.storeEpoch)
		case <-ctx.Done():
			_ = s.Flush() // Close tries again, and returns the error
			return nil
		}
	}
}

// step does what is due, and sets the timer for the rest.
func (c *committer) step() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.measured) >= measureEvery {
		c.measure()
	}
	now, m := time.Now(), c.memory.lock()
	if schedule.Due(m.dropsDue(), now) {
		m.reportDrops()
	}
	for m.failure != nil && m.commits.closed.Len() > 0 {
		m.commits.finishFirst(m.failure)
	}
	due := schedule.Due(m.nextCommit(now), now)
	if !due {
		m.reschedule()
	}
	m.mu.Unlock()
	if due {
		_ = c.commit(false) // its group, the log and the warnings are told
	}
}

// Flush commits everything now, lazy writes too, and waits for the result. It
// does not need Run.
func (s *Store) Flush() error { return s.committer.flush() }

// flush takes mu itself.
func (c *committer) flush() error {
	if c.memory.readOnly {
		return ErrUnavailable
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commit(true)
}

// Ping returns nil if Run is alive, even if the disk fails. It waits while the disk hangs.
func (s *Store) Ping(ctx context.Context) error {
	select {
	case s.committer.ping <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// answerPing is called in the middle of long work.
func (c *committer) answerPing() {
	select {
	case <-c.ping:
	default:
	}
}
