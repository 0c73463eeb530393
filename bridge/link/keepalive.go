package link

import "time"

const defaultPatience = 30 * time.Second

// SetPatience sets how long a keep-alive ping may go unanswered.
func (l *Link) SetPatience(d time.Duration) { l.patience.Store(int64(d)) }

// Ping asks the broker for a sign of life, which Heard then shows.
func (l *Link) Ping() { l.wire.send(pingPacket) }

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
		patience := time.Duration(l.patience.Load())
		if !asked.IsZero() && now.Sub(asked) >= patience {
			l.fail(ErrSilent)
			return
		}
		wait := interval - max(now.Sub(heard), now.Sub(l.wire.spoke.get()))
		if wait <= 0 {
			l.Ping()
			if wait = interval; asked.IsZero() {
				asked = now
			}
		}
		if !asked.IsZero() {
			wait = min(wait, patience-now.Sub(asked))
		}
		timer.Reset(wait)
	}
}
