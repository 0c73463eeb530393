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
	uploads, downloads []*conn
	freed              bool // some room has come free in this round
	timer              deadline.Timer
}

// hasRoom lets one through in any case, since limits.memory may have been lowered. So it does
// a device's only packet while there is plenty, which may be larger than its own bound.
func (b *Broker) hasRoom(c *conn, r ledger.Resource, n int) bool {
	used := b.ledger.Used(r)
	return c.account.Room(r) >= int64(n) || used == 0 || c.account.Used(r) == 0 && used+int64(n) <= b.ledger.Limit(r)/2
}

// startUpload reads on once c may buffer the whole of a large packet.
func (b *Broker) startUpload(c *conn) {
	_, size, _ := wire.Split(c.partial, c.version)
	size = max(size, len(c.partial))
	t := &b.flow.transfers
	if !b.hasRoom(c, ledger.Uploads, size) {
		b.makeWait(c, func(c *conn) { t.uploads = append(t.uploads, c) })
		b.timers.Ensure(&t.timer, time.Second)
		return
	}
	c.upload, c.partial = size, append(uploadBuffer(size+readChunk), c.partial...)
	b.recharge(c)
	b.offerRead(c)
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
func (b *Broker) awaitOutputRoom(c *conn) {
	if t := &b.flow.transfers; c.listed&inOutputLine == 0 {
		c.listed |= inOutputLine
		t.downloads = append(t.downloads, c)
		b.timers.Ensure(&t.timer, time.Second)
	}
}

// resumeTransfers lets all who wait try again, in their order.
func (b *Broker) resumeTransfers() {
	t := &b.flow.transfers
	for _, c := range t.uploads {
		b.resumeRead(c)
	}
	for _, c := range t.downloads {
		c.listed &^= inOutputLine
		b.conns.writable.add(c)
	}
	t.uploads, t.downloads, t.freed = nil, nil, false
}

// evictStalledTransfers runs while some wait. It spares a connection that only
// keeps its own device waiting.
func (b *Broker) evictStalledTransfers() {
	t := &b.flow.transfers
	othersWait := func(c *conn, waiting []*conn, r ledger.Resource) bool {
		return slices.ContainsFunc(waiting, func(w *conn) bool {
			return w.account != nil && w.account != c.account && w.account.Used(r) == 0
		})
	}
	stalled := func(since clock.Instant) bool {
		return b.timers.Now.Sub(max(since, b.flow.resumed)) > min(transferTimeout, b.settings.Limits.ConnectTimeout)
	}
	for _, c := range b.conns.byFD {
		switch {
		case c == nil || c.phase == handshaking:
		case c.upload > 0 && !c.hold.byGateway() && stalled(c.lastHeard) && othersWait(c, t.uploads, ledger.Uploads):
			b.evict(c, errors.New("it stopped in the middle of a large packet while others waited"))
		case c.socket.Backlog() > 0 && stalled(c.lastWrote) && othersWait(c, t.downloads, ledger.Output):
			b.evict(c, errors.New("it stopped reading while others waited for room"))
		}
	}
	b.resumeTransfers()
}
