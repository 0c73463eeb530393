package buffer

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// makeRoom deletes what is acknowledged from a database whose disk is full.
func (s *Store) makeRoom() {
	s.mu.Lock()
	worthwhile := s.lanes[Priority].untrimmed() || s.lanes[Normal].untrimmed()
	s.mu.Unlock()
	s.damagedBytes = s.dir.LimitDamaged(0)
	if worthwhile || s.db == nil {
		s.dir.DropBallast()
		s.ballast = 0
	}
	if s.db == nil {
		return
	}
	if worthwhile {
		// Each step that works makes the next likelier to; the retry will tell.
		_ = s.db.Checkpoint()
		_ = s.writeLedger(true)
	}
	_ = s.db.Checkpoint()
}

// noteOutcome enters or leaves the failing state, and returns the group's error.
func (s *Store) noteOutcome(cause error) error {
	var failure error
	if cause != nil {
		failure = fmt.Errorf("%w: %w", ErrUnavailable, s.explain(cause))
	}
	s.mu.Lock()
	before, plan := s.failure, &s.schedule
	s.failure = failure
	if failure == nil {
		plan.pause = 0
	} else {
		plan.pause = min(max(firstRetry, 2*plan.pause), lastRetry)
		plan.retry = time.Now().Add(plan.pause)
		s.wakeBy(plan.retry)
	}
	s.mu.Unlock()
	if before == nil && failure != nil {
		s.log.Error("the buffer cannot write; QoS 1 and 2 are refused until it can", "dir", s.dir.Path, "error", failure)
	} else if before != nil && failure == nil {
		s.log.Info("the buffer can write again", "dir", s.dir.Path)
	}
	return failure
}

// explain names the common causes plainly, which SQLite does not.
func (s *Store) explain(err error) error {
	if disk.IsFull(err) {
		return errors.New("the disk is full")
	}
	if errors.Is(unix.Access(s.dir.Path, unix.W_OK), syscall.EROFS) || errors.Is(err, syscall.EROFS) {
		return errors.New("the filesystem is read-only")
	}
	return err
}
