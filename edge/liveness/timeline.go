package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// timeline converts between this run's instants and the stamps that outlast it.
type timeline struct {
	boot    clock.BootID
	started clock.Instant
}

func (t *timeline) stamp(at clock.Instant) clock.Stamp {
	if at <= never {
		return clock.Stamp{}
	}
	return clock.Stamp{Boot: t.boot, At: at}
}

func (t *timeline) seenStamp(d *device) clock.Stamp {
	if !d.restored.IsZero() && d.lastSeen() < t.started {
		return d.restored
	}
	return t.stamp(d.lastSeen())
}

// sinceStamp dates an onset. One from before the start may belong to another boot.
func (t *timeline) sinceStamp(d *device, since, now clock.Instant) clock.Stamp {
	if since < t.started && !d.restored.IsZero() {
		return d.restored
	}
	return t.stamp(min(since, now))
}

// instant places a stamp of an earlier run before this one's start.
func (t *timeline) instant(s clock.Stamp, down Downtime) clock.Instant {
	const longAgo = 20 * 365 * 24 * time.Hour
	if s.IsZero() {
		return never
	}
	return t.started.Add(-min(max(down.Age(s), 1), longAgo))
}
