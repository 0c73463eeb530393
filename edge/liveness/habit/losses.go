package habit

const (
	// A run of losses that is expected this often is no alarm.
	alarmsPerDay = 0.03
	// No more lost heartbeats than this are waited for on the strength of statistics.
	mostLosses = 12
	// The counts fade over this many seconds.
	lossMemory = 7 * 86400
)

// losses counts lost heartbeats, for a device that does not send them over one connection.
type losses struct {
	gaps    float32 // all of them
	lossy   float32 // those that hid a loss
	longer  float32 // those that hid more than one
	outages float32 // those that were too long to be such a run
}

func (l *losses) add(gap seconds, lost int, outage bool) {
	keep := 1 - min(gap/lossMemory, 1.0/window)
	l.gaps, l.lossy, l.longer, l.outages = l.gaps*keep+1, l.lossy*keep, l.longer*keep, l.outages*keep
	if outage {
		l.outages++
		return
	}
	if lost > 0 {
		l.lossy++
	}
	if lost > 1 {
		l.longer++
	}
}

func (l *losses) any() bool { return l.lossy > 0.1 }

// often reports whether losses are part of the habit.
func (l *losses) often() bool { return l.lossy >= 2 }

// tolerated returns how many losses in a row are too common to be an alarm.
// Losses come in runs, so the chance that a run goes on is counted apart.
func (l *losses) tolerated(period seconds) int {
	if l.lossy <= 1 {
		return 0 // one loss is no rate
	}
	begins := (l.lossy - 1) / l.gaps
	continues := max(begins, (l.longer-1)/l.lossy)
	// Outages raise alarms whatever the limit, so waiting is not worth it for runs that are much rarer.
	gapsPerDay := 86400 / period
	bearable := max(alarmsPerDay, l.outages/l.gaps*gapsPerDay/4)
	lost := 0
	for perDay := begins * gapsPerDay; perDay > bearable && lost < mostLosses; perDay *= continues {
		lost++
	}
	return lost
}
