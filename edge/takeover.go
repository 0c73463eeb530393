package edge

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"
)

// So many turns read all that a closed socket can have left, even if they end early.
const maxPredecessorTurns = 8 * largestBacklog / readChunk

var errPredecessor = errors.New("the session's last connection is still being read")

// takeOver ends old so that c can have its session. What old sent first, such as
// its last messages and a DISCONNECT, is handled first, and c's CONNECT waits.
func (b *Broker) takeOver(c, old *conn) error {
	limits := &b.settings.Limits
	mayWait := c.pending.Deadline.Sub(b.timers.Now) > limits.ConnectTimeout/2
	if old.hold.byGateway() || limits.IncomingRate > 0 || limits.DeviceRate > 0 {
		// Reading it all now would be a way round a rate. So if it has closed, and
		// its input therefore has an end, c waits for that.
		taken := old.takeBacklog(b.reader.scanScratch)
		if mayWait && (old.ahead.end != nil || taken > 0) {
			b.conns.readable.add(old) // the poller knows nothing of what was taken
			return errPredecessor
		}
		mayWait = false
	}
	before, unhandled := b.stats.BytesReceived, old.unhandled
	b.read(old, readChunk, b.reader.takeoverScratch)
	c.predecessorTurns++
	hasMore := old.phase == connected && (unhandled || b.stats.BytesReceived > before)
	if c.phase != awaitingConnect || hasMore && mayWait && c.predecessorTurns < maxPredecessorTurns {
		return errTurnOver
	}
	old.unhandled = hasMore
	b.end(old, EndedByTakeover, packets.ErrSessionTakenOver)
	return nil
}

// awaitPredecessor has c's CONNECT tried again at the next tick.
func (b *Broker) awaitPredecessor(c *conn) {
	c.awaitsTakeover = true
	b.timers.After(&c.timer, 0)
	b.conns.pauseRead(c)
}

func (b *Broker) retryConnect(c *conn) {
	c.awaitsTakeover = false
	b.timers.Set(&c.timer, c.pending.Deadline)
	b.conns.setHold(c, notHeld)
	b.conns.resumeRead(c)
}
