package buffer

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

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
		stats.Bytes += m.unwrittenRecords()
	}
	stats.BytesWrittenPerDay = m.health.meters.bytesPerDay()
	return stats
}

const (
	day = 24 * time.Hour
	// The buffer is said to be filling at this level, or at half of it with under an hour left.
	fillingPercent = 70
)

// Warnings lists what needs a person. It never waits for the disk.
func (s *Store) Warnings() (warnings []report.Warning) {
	stats, m := s.Stats(), s.memory.lock()
	defer m.mu.Unlock()
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, report.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	capacity := humanize.IBytes(uint64(stats.Capacity))
	refusing := time.Since(m.health.lastFull) < time.Minute && stats.Messages > 0
	switch {
	case m.failure != nil:
		warn("disk_failing", "QoS 1 and 2 are refused unless the upstream takes them, and QoS 0 waits in memory, because %v. Check the disk that holds %s; the gateway keeps trying it.",
			m.failure, s.options.Dir)
	case time.Since(m.health.heldBackAt) < time.Minute && stats.FillPercent >= fillingPercent:
		warn("buffer_full", "The buffer is full (%s), so the heaviest senders give way, most lately %s: their oldest QoS 0 is dropped, and their QoS 1 and 2 are refused. "+
			"`pulsegate buffer` lists them. Restore the uplink, or raise buffer.max_size.", capacity, describe(m.health.heldBack))
	case stats.FillPercent >= 98 || refusing && stats.FillPercent >= fillingPercent:
		warn("buffer_full", "The buffer is full (%s): the oldest QoS 0 is dropped, and then QoS 1 and 2 are refused. Restore the uplink, or raise buffer.max_size.", capacity)
	case time.Since(m.health.lastFull) < time.Minute && m.health.unmet > 0 && m.logBytes()+m.health.unmet > stats.Capacity:
		warn("buffer_full", "The buffer (%s) had no room for a message of %s. Raise buffer.max_size.", capacity, humanize.IBytes(uint64(m.health.unmet)))
	case stats.FillPercent >= fillingPercent || stats.FillPercent >= fillingPercent/2 && stats.RoomSeconds > 0 && stats.RoomSeconds < 3600:
		lasts := ""
		if stats.RoomSeconds > 0 {
			now := time.Now()
			lasts = ", with room for about " + humanize.RelTime(now, now.Add(time.Duration(min(stats.RoomSeconds, 1e9))*time.Second), "more", "")
		}
		warn("buffer_filling", "The buffer is %d%% full%s. Restore the uplink, or raise buffer.max_size.", stats.FillPercent, lasts)
	}
	if m.quota.Room < m.quota.Log {
		m.wakeCommitter() // to look at the filesystem again
		if m.quota.Room < m.quota.Log/2 {
			warn("disk_low", "The disk that holds %s has room for a backlog of only %s. Free some space, or lower buffer.max_size.", s.options.Dir, capacity)
		}
	}
	if m.health.inRAM {
		warn("state_in_ram", "%s is in RAM, so a reboot or power cut loses the backlog, sessions and keys. Set state_dir to a folder on flash or disk.", s.options.Dir)
	}
	if event := m.health.damage; event != nil && time.Since(m.health.damaged) < day {
		advice := "If this happens again, replace the storage"
		if event.Cause == causeDeleted {
			advice = "If that was not meant, find what removes files from " + s.options.Dir
		}
		warn("buffer_damaged", "In the last day %s. %s.", event.Message, advice)
	}
	for _, path := range m.health.aside {
		warn("buffer_set_aside", "%s was set aside, and its messages are not being sent. Upgrade if it is from a newer version, then run `pulsegate buffer import`.", path)
	}
	return warnings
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
