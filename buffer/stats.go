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

// health is what only Stats and Warnings use. Store.mu guards it.
type health struct {
	previous   PreviousRun
	meters     meters
	refused    int64
	turnedAway time.Time // when a message last found no room
	unmet      int64     // the room that the last refused Change needed
	inRAM      bool
	aside      []string
	damage     damage
	uncounted  bool // the ledger may not know of every record
}

// Stats never waits for the disk.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats()
}

func (s *Store) stats() Stats {
	stats := Stats{
		Capacity: s.quota.room(), Refused: s.refused, Previous: s.previous,
		Commits: s.meters.commits, BytesWritten: s.meters.written,
	}
	stats.Dropped, stats.DeadLetters = s.drops.total, int64(len(s.deadLetters.sizes))
	for i := range s.lanes {
		if l := &s.lanes[i]; l.waiting > 0 {
			stats.Waiting[i] = l.waiting
			stats.Messages += l.waiting
			stats.Bytes += l.bytes
			stats.OldestAgeSeconds = max(stats.OldestAgeSeconds, int64(s.clock.Age(l.oldest).Seconds()))
		}
	}
	stats.FillPercent = int(min(100, stats.Bytes*100/s.quota.thinTo()))
	if growth := s.meters.growth.rate(s.logBytes(), 5*time.Second); growth > 0 && stats.Bytes > 0 && stats.FillPercent < 100 {
		stats.RoomSeconds = 1 + int64(float64(s.quota.thinTo()-stats.Bytes)/growth)
	}
	if stats.Messages > 0 {
		stats.Bytes += int64(s.unwritten - s.unwrittenEdits)
	}
	stats.BytesWrittenPerDay = int64(s.meters.wear.rate(s.meters.written, time.Minute) * day.Seconds())
	return stats
}

const (
	day = 24 * time.Hour
	// The buffer is said to be filling at this level, or at half of it with under an hour left.
	fillingPercent = 70
)

// Warnings lists what needs a person. It never waits for the disk.
func (s *Store) Warnings() (warnings []report.Warning) {
	s.mu.Lock()
	defer s.mu.Unlock()
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, report.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	stats := s.stats()
	capacity := humanize.IBytes(uint64(stats.Capacity))
	turningAway := time.Since(s.turnedAway) < time.Minute && stats.Messages > 0
	switch {
	case s.failure != nil:
		warn("disk_failing", "QoS 1 and 2 are refused, and QoS 0 waits in memory, because %v. Check the disk that holds %s; the gateway keeps trying it.",
			s.failure, s.options.Dir)
	case stats.FillPercent >= 98 || turningAway && stats.FillPercent >= fillingPercent:
		warn("buffer_full", "The buffer is full (%s): the oldest QoS 0 is dropped, and then QoS 1 and 2 are refused. Restore the uplink, or raise buffer.max_size.", capacity)
	case time.Since(s.turnedAway) < time.Minute && s.unmet > 0 && s.logBytes()+s.unmet > stats.Capacity:
		warn("buffer_full", "The buffer (%s) had no room for a message of %s. Raise buffer.max_size.", capacity, humanize.IBytes(uint64(s.unmet)))
	case stats.FillPercent >= fillingPercent || stats.FillPercent >= fillingPercent/2 && stats.RoomSeconds > 0 && stats.RoomSeconds < 3600:
		lasts := ""
		if stats.RoomSeconds > 0 {
			now := time.Now()
			lasts = ", with room for about " + humanize.RelTime(now, now.Add(time.Duration(min(stats.RoomSeconds, 1e9))*time.Second), "more", "")
		}
		warn("buffer_filling", "The buffer is %d%% full%s. Restore the uplink, or raise buffer.max_size.", stats.FillPercent, lasts)
	}
	if s.quota.allowed > 0 {
		s.poke() // to look at the filesystem again
		if s.quota.allowed < s.quota.logShare()/2 {
			warn("disk_low", "The disk that holds %s has room for a backlog of only %s. Free some space, or lower buffer.max_size.", s.options.Dir, capacity)
		}
	}
	if s.inRAM {
		warn("state_in_ram", "%s is in RAM, so a reboot or power cut loses the backlog, sessions and keys. Set state_dir to a folder on flash or disk.", s.options.Dir)
	}
	if event := s.damage.event; event != nil && time.Since(s.damage.found) < day {
		advice := "If this happens again, replace the storage"
		if event.Cause == causeDeleted {
			advice = "If that was not meant, find what removes files from " + s.options.Dir
		}
		warn("buffer_damaged", "In the last day %s. %s.", event.Message, advice)
	}
	for _, path := range s.aside {
		warn("buffer_set_aside", "%s was set aside, and its messages are not being sent. Upgrade if it is from a newer version, then run `pulsegate buffer import`.", path)
	}
	if s.deadLetters.full {
		warn("dead_letters_full", "There is no room for more dead letters, so forwarding has paused. See `pulsegate buffer`, then retry or drop them.")
	}
	return warnings
}

// SetAside lists the databases that wait for Import.
func (s *Store) SetAside() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.aside)
}
