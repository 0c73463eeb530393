package buffer

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Stats describes a Store. Dropped counts over the database's whole life.
type Stats struct {
	report.BufferHealth
	Waiting      [laneCount]int64 // messages, by Lane
	Capacity     int64            // the bytes that the backlog may take
	Refused      int64            // QoS 1 and 2 messages turned away since the start
	Commits      int64            // since the start
	BytesWritten int64            // since the start; an estimate from the pages written
	Previous     PreviousRun
}

// PreviousRun says how the gateway last ended.
type PreviousRun struct {
	Clean bool
	// LastSeen is the time of its last commit, and zero if this is the first
	// run. An idle gateway writes nothing, so it may have run for longer.
	LastSeen clock.Stamp
}

// health is what only Stats and Warnings use. memory.mu guards it.
type health struct {
	previous   PreviousRun
	meters     meters
	refused    int64
	lastFull   time.Time // when a message last found no room
	unmet      int64     // the room that the last refused Change needed
	heldBack   Sender    // the last that gave way for its weight
	heldBackAt time.Time
	named      map[Sender]bool // in an event
	namedSince time.Time
	inRAM      bool
	aside      []string
	damage     *report.Event[clock.Stamp] // the last that was found
	damaged    time.Time                  // when
}

// Stats never waits for the disk.
func (s *Store) Stats() Stats {
	m := s.memory.lock()
	defer m.mu.Unlock()
	stats := Stats{
		Capacity: m.quota.Room, Refused: m.health.refused, Previous: m.health.previous,
		Commits: m.health.meters.commits, BytesWritten: m.health.meters.written,
	}
	stats.Bytes, stats.Dropped, stats.DeadLetters = m.aside.bytes, m.drops.Total, m.aside.count
	for i := range m.lanes {
		if l := &m.lanes[i]; l.Waiting > 0 {
			stats.Waiting[i] = l.Waiting
			stats.Messages += l.Waiting
			stats.Bytes += l.Bytes
			stats.OldestAgeSeconds = max(stats.OldestAgeSeconds, int64(s.clock.Age(l.Oldest).Seconds()))
		}
	}
	stats.FillPercent = int(min(100, stats.Bytes*100/m.quota.ThinTo()))
	if growth := m.health.meters.growth.rate(m.logBytes(), 5*time.Second); growth > 0 && stats.Bytes > 0 && stats.FillPercent < 100 {
		stats.RoomSeconds = 1 + int64(float64(m.quota.ThinTo()-stats.Bytes)/growth)
	}
	if stats.Messages > 0 {
		stats.Bytes += m.lanes.unwritten()
	}
	stats.BytesWrittenPerDay = m.health.meters.bytesPerDay()
	return stats
}

// AsideDatabases lists the databases that wait for Import.
func (s *Store) AsideDatabases() []string {
	m := s.memory.lock()
	defer m.mu.Unlock()
	return slices.Clone(m.health.aside)
}

// NoteWritten adds a sync of another file in the directory to the estimate of the disk's wear.
func (s *Store) NoteWritten(bytes int64) {
	s.memory.locked(func() { s.memory.health.meters.wrote(bytes) })
}
