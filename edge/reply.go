package edge

import (
	"unsafe"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// reply is a packet other than PUBLISH. Replies leave in the order of their
// causes, each once its sync point is safe.
type reply struct {
	after   journal.SyncPoint
	receipt buffer.Receipt // of a message that the upstream alone can make safe
	packet  []byte         // nil for the acknowledgements of a publish
	kind    byte
	reason  byte
	id      uint16
	frees   bool // it gives the client one of its Receive Maximum back
}

// replyMemory is the size of a reply.
const replyMemory = int(unsafe.Sizeof(reply{}))

// replyQueue holds a connection's replies that wait for the disk.
type replyQueue struct {
	fifo.Queue[reply]
	bytes    int // of their packets
	blocking int // those that no message may overtake
}

func (q *replyQueue) push(r reply) {
	q.Push(r)
	q.count(&r, 1)
}

func (q *replyQueue) pop() reply {
	r := q.Pop()
	q.count(&r, -1)
	return r
}

func (q *replyQueue) count(r *reply, sign int) {
	q.bytes += sign * len(r.packet)
	if r.kind == packets.Connack || r.kind == packets.Suback {
		q.blocking += sign
	}
}

func (q *replyQueue) memory() int { return q.Cap()*replyMemory + q.bytes }

func (w *sender) reply(c *conn, r reply) {
	if w.journal.Synced(r.after) && c.replies.Len() == 0 {
		w.send(c, r)
		return
	}
	if c.replies.Len() == 0 && c.presence != nil {
		c.presence.Waiting(true, w.timers.Now)
	}
	c.replies.push(r)
	w.conns.awaitingSync.add(c)
}

// releaseReplies sends what the disk has made true. When the disk has failed,
// the client can still connect and subscribe, but is promised only what the upstream has taken.
func (w *sender) releaseReplies(c *conn) {
	for c.replies.Len() > 0 {
		safe, err := w.journal.Safe(c.replies.Front().after, c.replies.Front().receipt)
		if !safe && err == nil {
			break
		}
		r := c.replies.pop()
		if r.packet == nil && err != nil {
			c.replies = replyQueue{}
			w.fail(c, because(packets.ErrUnspecifiedError, err.Error()))
			break
		}
		w.send(c, r)
	}
	c.replies.Compact()
	if c.replies.Len() > 0 {
		w.conns.awaitingSync.add(c)
	} else if c.presence != nil {
		c.presence.Waiting(false, w.timers.Now)
	}
	w.conns.writable.add(c) // its queue may have waited too
}

func (w *sender) send(c *conn, r reply) {
	out := w.output(c)
	if r.packet != nil {
		out.bytes = append(out.bytes, r.packet...)
		c.connackSent = true // CONNACK is always the first
	} else {
		out.bytes = wire.AppendAck(out.bytes, c.version, r.kind, r.id, r.reason)
	}
	if r.kind != packets.Pingresp && r.kind != packets.Pubrel {
		c.pace.Answered(w.timers.Now)
	}
	if r.frees {
		c.unreleased--
	}
	w.coalescer.answered = w.coalescer.answered || r.kind != packets.Pingresp
	w.stats.PacketsSent++
}
