package edge

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Waking up costs several times what a heartbeat does. So where nobody is kept
// waiting for an answer, the loop lets packets gather for a moment.
const (
	coalesceTime = 3 * time.Millisecond
	// A stream is this many rounds that answer nothing, at 800 a second or more.
	streamRounds = 16
	streamTime   = 20 * time.Millisecond
	// A wait that gathers fewer sockets than this was not worth its delay.
	worthwhileEvents = 2
)

// coalescer decides when the loop lets events gather.
type coalescer struct {
	answered  bool // this round wrote something that a client may be waiting for
	coalesced bool // before this round
	rounds    int  // in a row that answered nothing
	since     clock.Instant
}

// afterRound reports whether to let events gather before the next. awaited says
// that a handshake is under way, or a sync that holds a client up.
func (d *coalescer) afterRound(now clock.Instant, events int, awaited bool) bool {
	switch {
	case d.answered, awaited, d.coalesced && events < worthwhileEvents:
		d.rounds = 0
	case d.rounds == 0, d.rounds < streamRounds && now.Sub(d.since) > streamTime:
		d.rounds, d.since = 1, now
	case events > 0:
		d.rounds = min(d.rounds+1, streamRounds)
	}
	d.answered, d.coalesced = false, d.rounds == streamRounds
	return d.coalesced
}
