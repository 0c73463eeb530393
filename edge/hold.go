package edge

// hold says why a connection is not being read. TCP then slows the client down.
type hold uint8

const (
	notHeld        hold = iota
	awaitingTurn        // it waits its turn: for a rate, for the disk or for memory
	repliesPending      // too many of its replies wait for the disk or the outgoing rate
	peerNotReading      // it does not read its replies
)

func (h hold) byGateway() bool { return h == awaitingTurn || h == repliesPending }

const (
	// Past these, reading a client would only pile up more replies.
	maxReplies      = 4096
	maxUnsentOutput = 4 * writeChunk
)

func (cs *connections) setHold(c *conn, h hold) {
	if held := h.byGateway(); held != c.hold.byGateway() && c.phase == connected {
		c.lastHeard = cs.timers.Now
		if c.presence != nil {
			c.presence.Held(held, cs.timers.Now)
		}
		if held && c.keepalive > 0 {
			cs.timers.After(&c.timer, c.keepalive/4)
		}
	}
	c.hold = h
	cs.watch(c)
}

// congestion says whether so much waits to be sent to c that it must not be read.
func (c *conn) congestion(maxMessage int) hold {
	full := c.unwritten()+c.socket.Backlog() > maxUnsentOutput+maxMessage
	switch {
	case full && c.socket.Backlog() > 0:
		return peerNotReading
	case full, c.replies.Len() > maxReplies:
		return repliesPending
	}
	return notHeld
}

// pauseRead stops reading c until resumeRead, for which the caller keeps it in some line.
func (cs *connections) pauseRead(c *conn) {
	c.listed |= inReadLine
	cs.setHold(c, awaitingTurn)
}

// resumeRead is for connections that have left their line. Each counts as held
// until a read has emptied its socket.
func (cs *connections) resumeRead(conns ...*conn) {
	for _, c := range conns {
		c.listed &^= inReadLine
		cs.readable.add(c)
	}
}
