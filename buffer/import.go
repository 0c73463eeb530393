package buffer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// Import appends what waits in another database, and its dead letters, and
// returns how many messages that was. They keep their ids and receive times.
// They lose the retain flag, or they would replace newer values upstream. A
// file that SetAside lists is then renamed; no file is deleted.
func (s *Store) Import(ctx context.Context, path string) (int64, error) {
	s.commands.Lock()
	defer s.commands.Unlock()
	if _, err := os.Stat(path); err != nil {
		return 0, fmt.Errorf("import: %w", err)
	}
	if sameFile(path, s.dir.Database()) {
		return 0, fmt.Errorf("%s is the buffer that is in use", path)
	}
	other := newStore(Options{Gateway: s.options.Gateway, Clock: s.clock, ReadOnly: true})
	defer func() { _ = other.release() }() // it was only read
	other.path = path
	if err := other.load(0); err != nil {
		return 0, fmt.Errorf("import %s: %w", path, err)
	}
	if other.salvaged != nil && other.ledger.Commit == 0 && other.Stats().Messages == 0 {
		return 0, fmt.Errorf("import %s: it is not a buffer, or nothing in it can be read", path)
	}
	count, err := s.copyFrom(ctx, other)
	if err = errors.Join(err, s.Flush()); err != nil {
		return count, fmt.Errorf("import %s: %w", path, err)
	}
	if other.damage.event != nil {
		event := *other.damage.event
		event.Message = "on import of " + path + ", " + event.Message
		s.Report(report.Report{Event: &event})
	}
	for _, aside := range s.SetAside() {
		if sameFile(path, aside) {
			if err := s.dir.MarkImported(aside); err != nil {
				return count, err
			}
			s.mu.Lock()
			s.aside = slices.DeleteFunc(s.aside, func(p string) bool { return p == aside })
			s.mu.Unlock()
		}
	}
	return count, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (s *Store) copyFrom(ctx context.Context, other *Store) (count int64, err error) {
	epochs, err := other.storedEpochs()
	if err != nil {
		return 0, err
	}
	need := other.Stats().Bytes
	s.mu.Lock()
	free := max(0, s.quota.thinTo()-s.logBytes())
	err = s.writable()
	s.mu.Unlock()
	if err != nil {
		return 0, err
	}
	if need > free {
		return 0, fmt.Errorf("%w: this needs %s and %s is free; let the backlog drain, or raise buffer.max_size",
			ErrFull, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(free)))
	}
	s.clock.Restore(epochs)
	s.mu.Lock()
	for _, epoch := range s.clock.Epochs() {
		s.putEpoch(epoch)
	}
	s.mu.Unlock()

	for d, err := range other.DeadLetters() {
		if err == nil {
			err = s.putDeadLetter(&d)
		}
		if err != nil {
			return 0, fmt.Errorf("its dead letters: %w", err)
		}
	}
	var body []byte
	for r, err := range other.Backlog() {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return count, err
		}
		if r.Own && len(r.Payload) == 0 {
			continue // it only cleared a retained verdict
		}
		r.Retain = false
		body = appendRecordBody(body[:0], &r)
		s.mu.Lock()
		s.unwritten += s.lanes[r.Lane].add(r.ID, r.Received, body)
		s.noteAppend()
		crowded := int64(s.unwritten) >= s.quota.memory()/2
		s.mu.Unlock()
		if count++; crowded {
			if err := s.Flush(); err != nil {
				return count, err
			}
		}
	}
	return count, nil
}
