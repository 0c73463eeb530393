package link

import "time"

const defaultPingTimeout = 30 * time.Second

// SetPingTimeout sets how long a keep-alive ping may go unanswered.
func (l *Link) SetPingTimeout(d time.Duration) { l.pingTimeout.Store(int64(d)) }

// Ping asks the broker for a sign of life. Once answered holds, the broker has read all that
// went before. The answer to an earlier ping would not show that, so answers are counted.
func (l *Link) Ping() (answered func() bool) {
	number := l.wire.ping()
	return func() bool { return l.wire.in.pingAnswers.Load() >= number }
}

// Heard returns when bytes last came from the broker.
func (l *Link) Heard() time.Time { return l.wire.in.heard.get() }

// keepAlive replaces both libraries' own. Theirs give up on a ping that waits
// behind a long message, and one never notices a full send buffer.
func (l *Link) keepAlive() {
	if l.KeepAlive == 0 {
		return
	}
	interval := l.KeepAlive - l.KeepAlive/20
	timer := time.NewTimer(interval)
	defer timer.Stop()
	var asked time.Time // of the first ping that has had no answer
	for {
		select {
		case <-l.done:
			return
		case <-timer.C:
		}
		now, heard := time.Now(), l.Heard()
		if heard.After(asked) || l.busy.Load() {
			asked = time.Time{}
		}
		timeout := time.Duration(l.pingTimeout.Load())
		if !asked.IsZero() && now.Sub(asked) >= timeout {
			l.fail(ErrSilent)
			return
		}
		wait := interval - max(now.Sub(heard), now.Sub(l.wire.lastWrite.get()))
		if wait <= 0 {
			l.Ping()
			wait = interval
			if asked.IsZero() {
				asked = now
			}
		}
		if !asked.IsZero() {
			wait = min(wait, timeout-now.Sub(asked))
		}
		timer.Reset(wait)
	}
}
