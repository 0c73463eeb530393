package edge

import (
	"crypto/tls"
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/edge/wsconn"
)

// What a connection takes in memory while it is idle, with what the observer keeps
// about it. TestLedgerCoversWhatClientsReallyTake holds these to the heap.
const (
	pendingMemory     = 896
	handshakeMemory   = 10 << 10 // its goroutine and buffers, and twice what it has read
	connectedMemory   = 1280
	pskMemory         = 1536
	certificateMemory = 8 << 10
	websocketMemory   = 16 << 10

	usualHandshake = 4 << 10 // bytes from the client, which certificateMemory covers
)

// charges are what a connection's account has been charged for it.
type charges struct{ memory, readAhead, upload, output int64 }

// pendingOwner is charged for a connection until its CONNECT has been accepted.
func pendingOwner(host netip.Addr) ledger.Owner {
	return ledger.Owner{Source: "connections that have not sent CONNECT", Device: host.String(), Shared: true}
}

func (c *conn) charges() charges {
	if c.phase == handshaking { // its buffers are another goroutine's
		return charges{memory: pendingMemory + handshakeMemory + 2*c.socket.ReadWhileLent()}
	}
	now := charges{memory: pendingMemory, upload: int64(c.upload), output: int64(c.unwritten())}
	if c.phase == connected {
		now.memory = connectedMemory
	}
	if backlog := c.socket.Backlog(); backlog > 0 {
		now.output += int64(backlog + poll.KernelBacklog)
	}
	if c.ahead != nil {
		now.readAhead = int64(c.ahead.bytes)
	}
	if c.aliases != nil {
		now.memory += c.aliases.memory
	}
	now.memory += now.output + now.readAhead + max(now.upload, int64(cap(c.partial))) + c.streamMemory() +
		int64(c.replies.memory()+len(c.credential.username)+cap(c.filters.reasons)) +
		c.lastTopic.Memory()
	return now
}

func (c *conn) streamMemory() (memory int64) {
	stream := c.stream
	if upgraded, ok := stream.(*wsconn.Conn); ok {
		stream, memory = upgraded.Conn, websocketMemory
	}
	switch secured := stream.(type) {
	case *tlspsk.Conn:
		memory += pskMemory + int64(secured.InputMemory())
	case *tls.Conn:
		// crypto/tls keeps its buffer, and whatever chain the client sent, both raw and parsed.
		memory += certificateMemory + 2*int64(c.socket.LargestRead()) + 8*max(c.socket.ReadWhileLent()-usualHandshake, 0)
	}
	return memory
}

// recharge brings c's account up to date.
func (c *conn) recharge() {
	if c.account != nil {
		c.setCharges(c.charges())
	}
}

func (c *conn) setCharges(now charges) {
	was := c.charged
	if now == was {
		return
	}
	c.charged = now
	c.account.Add(ledger.ConnectionMemory, now.memory-was.memory)
	c.account.Add(ledger.ReadAhead, now.readAhead-was.readAhead)
	c.account.Add(ledger.Uploads, now.upload-was.upload)
	c.account.Add(ledger.Output, now.output-was.output)
	if now.upload < was.upload || now.output < was.output {
		c.broker.transfers.freed = true
	}
}

// chargeTo moves c to another account, or with nil to none.
func (c *conn) chargeTo(account *ledger.Account) {
	if c.account != nil {
		c.setCharges(charges{})
	}
	c.account = account
	c.recharge()
}

// A turn that took longer than this suggests that the next will too.
const lightTurn = 200 * time.Microsecond

var processStart = time.Now()

// stopwatch reads only the monotonic clock, which costs half of what time.Now does.
func stopwatch() time.Duration { return time.Since(processStart) }

// mayRun reports whether c's device has time left in this round.
func (c *conn) mayRun(work ledger.Work) bool {
	return c.account == nil || c.account.MayRun(work, !c.heavy[work])
}

// endTurn charges for the time since began, and for what c holds now.
func (b *Broker) endTurn(c *conn, work ledger.Work, began time.Duration) {
	if c.account != nil {
		took := stopwatch() - began
		c.account.Spend(work, took)
		c.heavy[work] = took > lightTurn
		c.recharge()
	}
	b.reclaimer.enforce()
}
