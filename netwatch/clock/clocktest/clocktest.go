// Package clocktest is a time source that tests can step, skip and reboot.
package clocktest

import (
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Source runs with package time, so it also follows testing/synctest.
type Source struct {
	boot    clock.BootID
	started time.Time

	mu      sync.Mutex
	skipped time.Duration
	start   time.Time
	synced  bool
}

// Boot starts a box whose wall clock reads wall.
func Boot(id clock.BootID, wall time.Time) *Source {
	return &Source{boot: id, started: time.Now(), start: wall}
}

// Boot implements clock.Source.
func (s *Source) Boot() clock.BootID { return s.boot }

// Now implements clock.Source.
func (s *Source) Now() clock.Instant { return s.Read().At }

// Read implements clock.Source.
func (s *Source) Read() clock.Reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	uptime := time.Since(s.started) + s.skipped
	return clock.Reading{At: clock.Instant(uptime), Wall: s.start.Add(uptime), Synced: s.synced}
}

// Skip moves both clocks forward, as a suspend does.
func (s *Source) Skip(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skipped += d
}

// Step moves the wall clock alone.
func (s *Source) Step(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.start = s.start.Add(d)
}

// Sync says that a time service now vouches for the wall clock.
func (s *Source) Sync() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = true
}
