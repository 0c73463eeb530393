package status

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
)

// Pause leaves the status, and the will on its topic, out of connections for a while. Many brokers
// refuse them only by refusing the connection, and that must not keep the backlog from draining.
//
// Only time on a connection counts toward its end. So it outlasts the waits
// between attempts, and the search for whatever else the broker closes on.
type Pause struct {
	failures int // in a row
	length   backoff.Backoff
	left     time.Duration
	certain  bool // one of them came where no command could have caused it
}

// NewPause returns one that is not in force. Each time it is, it lasts longer.
func NewPause(first time.Duration) *Pause {
	return &Pause{length: backoff.Backoff{First: first, Max: 10 * time.Minute}}
}

// Left returns how long the next connection should go without the status. One that takes no
// commands has it at once, if a command may be why the others failed.
func (p *Pause) Left(takesCommands bool) time.Duration {
	if !takesCommands && !p.certain {
		return 0
	}
	return p.left
}

// Spend counts time on a connection that went without.
func (p *Pause) Spend(d time.Duration) { p.left = max(p.left-d, 0) }

// Retrying reports whether a pause has ended, and the status has not been accepted since.
func (p *Pause) Retrying() bool { return p.failures >= 2 && p.left == 0 }

// Closed counts a connection that ended at its first status. Two in a row are too many for chance.
func (p *Pause) Closed(tookCommands bool) {
	p.failures, p.certain = p.failures+1, p.certain || !tookCommands
	if p.failures >= 2 {
		p.left = p.length.Next()
	}
}

// WillRefused counts a refused CONNECT that had the will. The first pause lasts for one CONNECT
// only: the broker may just have come back, and then nothing should go without a will.
func (p *Pause) WillRefused() {
	p.Closed(false)
	if p.failures == 2 {
		p.left = time.Nanosecond
	}
}

// Clear follows an answer to the status, or a connection that failed without it too.
func (p *Pause) Clear() {
	p.failures, p.left, p.certain = 0, 0, false
	p.length.Reset()
}
