package edge

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Waking up costs several times what a heartbeat does. So where nobody is kept
// waiting for an answer, the loop lets packets gather for a moment.
const (
	dozeTime = 2 * time.Millisecond
	// A stream is this many rounds that answer nothing, at 2,000 a second or more.
	streamRounds = 16
	streamTime   = 8 * time.Millisecond
	// A doze that gathers fewer sockets than this was not worth its delay.
	worthwhileDoze = 3
)

// dozer decides when the loop dozes.
type dozer struct {
	answered bool // this round wrote something that a client may be waiting for
	dozed    bool // before this round
	rounds   int  // in a row that answered nothing
	since    clock.Instant
}

// shouldDoze is asked after each round, with the number of its events.
func (b *Broker) shouldDoze(events int) bool {
	d := &b.dozer
	syncing := b.journal.sealed.Len() > 0
	switch {
	case d.answered, syncing, b.lobby.busy > 0, d.dozed && events < worthwhileDoze:
		d.rounds = 0
	case d.rounds == 0, d.rounds < streamRounds && b.now.Sub(d.since) > streamTime:
		d.rounds, d.since = 1, b.now
	case events > 0:
		d.rounds = min(d.rounds+1, streamRounds)
	}
	d.answered, d.dozed = false, d.rounds == streamRounds
	return d.dozed
}
