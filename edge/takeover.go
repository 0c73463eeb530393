package edge

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"
)

var errPredecessor = errors.New("the session's last connection is still being read")

// takeOver ends old so that c can have its session. What old sent first, such as
// its last messages and a DISCONNECT, is handled first.
func (b *Broker) takeOver(c, old *conn) error {
	limits := &b.settings.Limits
	throttled := func() bool { return old.hold.byGateway() || limits.IncomingRate > 0 || limits.DeviceRate > 0 }
	for turns, work := 0, 0; !throttled() && turns < largestBacklog/readChunk && work < subscribeWork; turns, work = turns+1, work+b.reader.work {
		before, unhandled := b.stats.BytesReceived, old.unhandled
		b.read(old, readChunk, b.reader.scratch[1])
		if old.phase != connected || b.stats.BytesReceived == before && !unhandled {
			break
		}
	}
	if old.phase == connected && throttled() {
		// Reading it all now would be a way round a rate. So if it has closed, and
		// its input therefore has an end, c waits for that.
		taken, ended := b.takeBacklog(old)
		if (ended || taken > 0) && c.pending.Deadline.Sub(b.timers.Now) > limits.ConnectTimeout/2 {
			b.conns.readable.add(old) // the poller knows nothing of what was taken
			return errPredecessor
		}
		b.read(old, readChunk, b.reader.scratch[1])
		if old.phase == connected && (old.unhandled || old.socket.Ahead() > 0) {
			b.log.Warn("a client reconnected while it was held back, so the rest of what it had sent is not read", "device", old.name())
		}
	}
	b.end(old, EndedByTakeover, packets.ErrSessionTakenOver)
	return nil
}

// awaitPredecessor has c's CONNECT tried again at the next tick.
func (b *Broker) awaitPredecessor(c *conn) {
	c.awaitsTakeover = true
	b.timers.After(&c.timer, 0)
}

func (b *Broker) retryConnect(c *conn) {
	c.awaitsTakeover = false
	b.timers.Set(&c.timer, c.pending.Deadline)
	b.setHold(c, notHeld)
	b.resumeRead(c)
}
