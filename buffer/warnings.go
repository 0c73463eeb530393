package buffer

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pulsegate/pulsegate/buffer/report"
)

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
	capacity, remedy := humanize.IBytes(uint64(stats.Capacity)), m.remedy()
	refusing := time.Since(m.health.lastFull) < time.Minute && stats.Messages > 0
	switch {
	case m.failure != nil:
		warn("disk_failing", "QoS 1 and 2 are refused unless the upstream takes them, and QoS 0 waits in memory, because %v. Check the disk that holds %s; the gateway keeps trying it.",
			m.failure, s.options.Dir)
	case time.Since(m.health.heldBackAt) < time.Minute && stats.FillPercent >= fillingPercent:
		warn("buffer_full", "The buffer is full (%s), so the heaviest senders give way, most lately %s: their oldest QoS 0 is dropped, and their QoS 1 and 2 are refused. "+
			"`pulsegate buffer` lists them. %s", capacity, describe(m.health.heldBack), remedy)
	case stats.FillPercent >= 98 || refusing && stats.FillPercent >= fillingPercent:
		warn("buffer_full", "The buffer is full (%s): the oldest QoS 0 is dropped, and then QoS 1 and 2 are refused. %s", capacity, remedy)
	case time.Since(m.health.lastFull) < time.Minute && m.health.unmet > 0 && m.logBytes()+m.health.unmet > stats.Capacity:
		warn("buffer_full", "The buffer (%s) had no room for a message of %s. Raise buffer.max_size.", capacity, humanize.IBytes(uint64(m.health.unmet)))
	case stats.FillPercent >= fillingPercent || stats.FillPercent >= fillingPercent/2 && stats.RoomSeconds > 0 && stats.RoomSeconds < 3600:
		lasts := ""
		if stats.RoomSeconds > 0 {
			now := time.Now()
			lasts = ", with room for about " + humanize.RelTime(now, now.Add(time.Duration(min(stats.RoomSeconds, 1e9))*time.Second), "more", "")
		}
		warn("buffer_filling", "The buffer is %d%% full%s. %s", stats.FillPercent, lasts, remedy)
	}
	if m.quota.DiskIsShort() {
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

// remedy says how to empty a backlog that is filling, or else how to give it more room.
func (m *memory) remedy() string {
	empty, enlarge := "Restore the uplink", "raise buffer.max_size"
	if m.aside.bytes > m.logBytes()/2 {
		empty = "Mend what makes the upstream refuse the messages that `pulsegate buffer dead` lists"
	}
	if m.quota.DiskIsShort() {
		enlarge = "free some space on the disk"
	}
	return empty + ", or " + enlarge + "."
}
