package buffer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/pulsegate/pulsegate/buffer/osfile"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Import appends what waits in another database, and its dead letters, and
// returns how many messages that was. They keep their ids and receive times.
// They lose the retain flag, or they would replace newer values upstream. A
// file that AsideDatabases lists is then renamed; no file is deleted.
func (s *Store) Import(ctx context.Context, path string) (int64, error) {
	s.importing.Lock()
	defer s.importing.Unlock()
	if osfile.Same(path, s.committer.files.Database()) {
		return 0, fmt.Errorf("%s is the buffer that is in use", path)
	}
	other := newStore(Options{Gateway: s.options.Gateway, Clock: s.clock, ReadOnly: true})
	defer func() { _ = other.committer.release() }() // it was only read
	found, err := other.committer.files.Load(path, path, 0)
	if err == nil {
		err = other.committer.resume(found)
	}
	if err == nil {
		err = other.loadDeadLetters()
	}
	if err != nil {
		return 0, fmt.Errorf("import %s: %w", path, err)
	}
	if found.Damage != nil && found.Commit == 0 && other.Stats().Messages == 0 {
		return 0, fmt.Errorf("import %s: it is not a buffer, or nothing in it can be read", path)
	}
	count, err := s.copyFrom(ctx, other)
	err = errors.Join(err, s.Flush())
	s.requestRetry()
	if err != nil {
		return count, fmt.Errorf("import %s: %w", path, err)
	}
	damage := other.memory.health.damage
	if damage != nil {
		event := *damage
		event.Message = "on import of " + path + ", " + event.Message
		s.Report(report.Report{Event: &event})
	}
	aside := s.AsideDatabases()
	if i := slices.IndexFunc(aside, func(p string) bool { return osfile.Same(path, p) }); i >= 0 {
		err = s.committer.files.MarkImported(aside[i])
		aside = s.committer.files.Aside()
		s.memory.locked(func() { s.memory.health.aside = aside })
	}
	if damage != nil && (damage.Count > 0 || found.Uncounted) {
		err = errors.Join(err, fmt.Errorf("import %s: only what could be read was imported: %s", path, damage.Message))
	}
	return count, err
}

func (s *Store) copyFrom(ctx context.Context, other *Store) (count int64, err error) {
	epochs, err := other.storedEpochs()
	need, m := other.Stats().Bytes, s.memory.lock()
	free := max(0, m.quota.ThinTo()-m.logBytes())
	err = cmp.Or(err, m.writable())
	m.mu.Unlock()
	if err != nil {
		return 0, err
	}
	if need > free {
		return 0, fmt.Errorf("%w: this needs %s and %s is free; let the backlog drain, or raise buffer.max_size",
			ErrFull, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(free)))
	}
	s.clock.Restore(epochs)
	m.mu.Lock()
	for _, epoch := range s.clock.Epochs() {
		m.putEpoch(epoch)
	}
	m.mu.Unlock()

	for d, err := range other.DeadLetters() {
		if err == nil {
			s.putOvertaken(d)
			err = s.flushIfPressed()
		}
		if err != nil {
			return count, fmt.Errorf("its dead letters: %w", err)
		}
		count++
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
		body = r.appendBody(body[:0])
		m.mu.Lock()
		m.lanes[r.Lane].Add(r.ID.Stream, r.ID.N, r.Received, body)
		wake.Signal(m.appended)
		m.mu.Unlock()
		count++
		if err := s.flushIfPressed(); err != nil {
			return count, err
		}
	}
	return count, nil
}

func (s *Store) flushIfPressed() error {
	m := s.memory.lock()
	pressed := m.unwritten() >= m.quota.Memory/2
	m.mu.Unlock()
	if pressed {
		return s.Flush()
	}
	return nil
}
