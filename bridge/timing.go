package bridge

import (
	"time"
)

// timing holds the waits that are not settings. Tests shorten them.
type timing struct {
	firstRetry    time.Duration // wide enough to spread a fleet that loses one broker
	stable        time.Duration // a session this old resets the backoff
	dial          time.Duration // for one URL, from DNS to CONNACK
	silence       time.Duration // the least wait for an answer: several TCP retransmissions
	farewell      time.Duration // for `stopped`, on a link that may be dead
	settle        time.Duration // before a link that came back is tried
	firstProbe    time.Duration // for a preferred URL or interface
	trialStep     time.Duration // between two tries of a message
	firstShun     time.Duration // without a request that ends connections
	firstYield    time.Duration // to another gateway with our id
	clockGrace    time.Duration // for a time service, once the link is up
	statusGap     time.Duration // between two statuses that only bring news
	statusRepeat  time.Duration // for a will that the broker publishes after the takeover
	limitedAfter  time.Duration // at a limit, before status says so
	commandsRetry time.Duration // after a command could not be stored
}

var realTiming = timing{
	firstRetry: time.Second, stable: 10 * time.Second, dial: 10 * time.Second, silence: 3 * time.Second,
	farewell: 1500 * time.Millisecond, settle: time.Second, firstProbe: 5 * time.Second, trialStep: 100 * time.Millisecond,
	firstShun: 5 * time.Second, firstYield: 30 * time.Second, clockGrace: 15 * time.Second,
	statusGap: time.Second, statusRepeat: 3 * time.Second, limitedAfter: time.Second, commandsRetry: 30 * time.Second,
}

// alarm is one timer for many deadlines. It may ring early, so its owner checks
// each deadline again; in return a busy loop seldom has to touch the timer.
type alarm struct {
	*time.Timer
	at time.Time // zero when it is not set
}

func newAlarm() *alarm {
	a := &alarm{Timer: time.NewTimer(time.Hour)}
	a.Stop()
	return a
}

// reached reports whether now is at or past deadline, and otherwise rings by then.
func (a *alarm) reached(now, deadline time.Time) bool {
	if !now.Before(deadline) {
		return true
	}
	if a.at.IsZero() || deadline.Before(a.at) {
		a.at = deadline
		a.Reset(deadline.Sub(now))
	}
	return false
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
