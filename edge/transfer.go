package edge

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/wire"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Output up to this size never waits for room.
	smallOutput = 2 << 10
	// While others wait for room, a transfer that stands still for this long is ended.
	// A client with no keepalive would otherwise keep its room for ever.
	transferTimeout = 10 * time.Second
)

// transfers holds the connections that wait for memory for a large packet, in
// either direction.
type transfers struct {
	conns   *connections
	ledger  *ledger.Ledger
	timers  *deadline.Schedule
	evict   func(c *conn, why error)
	timeout time.Duration

	uploads   []*conn
	downloads worklist
	freed     bool // some room has come free in this round
	timer     deadline.Timer
}

func (t *transfers) hasRoom(c *conn, r ledger.Resource, n int) bool {
	used := t.ledger.Used(r)
	// While there is plenty, a device's only packet may be larger than its own bound.
	plentyForOne := c.account.Used(r) == 0 && used+int64(n) <= t.ledger.Limit(r)/2
	// One gets through in any case, since limits.memory may have been lowered.
	return c.account.Room(r) >= int64(n) || plentyForOne || used == 0
}

// startUpload gives c a buffer for the whole of a large packet, or has it wait for room.
func (t *transfers) startUpload(c *conn) bool {
	_, size, _ := wire.Split(c.partial, c.version)
	size = max(size, len(c.partial))
	if !t.hasRoom(c, ledger.Uploads, size) {
		t.uploads = append(t.uploads, c)
		t.conns.pauseRead(c)
		t.timers.Ensure(&t.timer, time.Second)
		return false
	}
	c.upload, c.partial = size, append(uploadBuffer(size+readChunk), c.partial...)
	c.recharge()
	return true
}

// uploadBuffers are used again, or a stream of images would make garbage faster than it is collected.
var uploadBuffers sync.Pool

// uploadBuffer passes over one that is much too large, since its connection is charged for all of it.
func uploadBuffer(size int) []byte {
	if used, ok := uploadBuffers.Get().(*[]byte); ok && cap(*used) >= size && cap(*used) <= size+size/4 {
		return (*used)[:0]
	}
	return slices.Grow([]byte(nil), size)
}

// endUpload keeps what followed the large packet.
func (c *conn) endUpload() {
	used := c.partial
	c.partial, c.upload = append([]byte(nil), used...), 0
	uploadBuffers.Put(&used)
}

// awaitOutputRoom is for a connection whose next message is too large for now.
func (t *transfers) awaitOutputRoom(c *conn) {
	t.downloads.add(c)
	t.timers.Ensure(&t.timer, time.Second)
}

// resume lets all who wait try again, in their order.
func (t *transfers) resume() {
	t.conns.resumeRead(t.uploads...)
	t.downloads.drain(always, t.conns.writable.add)
	t.uploads, t.freed = nil, false
}

// evictStalled runs while some wait. It spares a connection that only
// keeps its own device waiting.
func (t *transfers) evictStalled() {
	othersWait := func(c *conn, waiting []*conn, r ledger.Resource) bool {
		return slices.ContainsFunc(waiting, func(w *conn) bool {
			return w.account != nil && w.account != c.account && w.account.Used(r) == 0
		})
	}
	stalled := func(since clock.Instant) bool {
		return t.timers.Now.Sub(max(since, t.conns.resumed)) > t.timeout
	}
	for c := range t.conns.all {
		switch {
		case c.phase == handshaking:
		case c.upload > 0 && !c.hold.byGateway() && stalled(c.lastHeard) && othersWait(c, t.uploads, ledger.Uploads):
			t.evict(c, errors.New("it stopped in the middle of a large packet while others waited"))
		case c.socket.Backlog() > 0 && stalled(c.lastWrote) && othersWait(c, t.downloads.conns, ledger.Output):
			t.evict(c, errors.New("it stopped reading while others waited for room"))
		}
	}
	t.resume()
}
