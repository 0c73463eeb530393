package habit

const (
	// A run of losses that is expected this often is no alarm.
	alarmsPerDay = 0.02
	// No more lost heartbeats than this are waited for on the strength of statistics.
	mostLosses = 12
	// The counts fade over this many seconds.
	lossMemory = 7 * 86400
)

// losses counts lost heartbeats, for a device that does not send them over one connection.
type losses struct {
	gaps   float32 // all of them
	lossy  float32 // those that hid a loss
	longer float32 // those that hid more than one
}

func (l *losses) add(gap seconds, lost int) {
	keep := 1 - min(gap/lossMemory, 1.0/window)
	l.gaps, l.lossy, l.longer = l.gaps*keep+1, l.lossy*keep, l.longer*keep
	if lost > 0 {
		l.lossy++
	}
	if lost > 1 {
		l.longer++
	}
}

func (l *losses) any() bool { return l.lossy > 0.1 }

// tolerated returns how many losses in a row are too common to be an alarm.
// Losses come in runs, so the chance that a run goes on is counted apart.
func (l *losses) tolerated(period seconds) int {
	if l.lossy <= 1 {
		return 0 // one loss is no rate
	}
	begins := (l.lossy - 1) / l.gaps
	continues := max(begins, (l.longer-1)/l.lossy)
	lost := 0
	for perDay := begins * 86400 / period; perDay > alarmsPerDay && lost < mostLosses; perDay *= continues {
		lost++
	}
	return lost
}
