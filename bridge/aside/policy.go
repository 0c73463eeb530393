// Package aside decides what becomes of the messages that a broker refuses.
//
// After a few tries such a message is set aside, in a queue for its topic. Later
// messages of that topic join the queue, and all others go on. At growing intervals
// a round tries the queue's oldest message. If the broker takes it, the queue is
// released in order. If not, the round tries a later one; and if the broker takes
// that, those before it have been overtaken. They move to a queue for their device,
// which holds up nothing and has rounds of its own.
//
// The package does no I/O, and time is an argument.
package aside

import (
	"cmp"
	"container/heap"
	"hash/maphash"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
)

const (
	// Each queue costs memory. Beyond these, a refused message counts as overtaken.
	maxQueues, maxDeviceQueues = 16384, 4096
	// A device that has had this many new topics refused by a close is not trusted with the next.
	distrustAfter = 3
	// No broker's size limit is lower.
	leastLimit = 2048
	// The longest waits: between a queue's rounds, and between any two rounds that cost a connection.
	maxWait, maxCloseGap = 15 * time.Minute, time.Minute
)

// Timing holds the first waits.
type Timing struct {
	Retry        time.Duration // before a queue's round
	ClosingRetry time.Duration // between two of a device's rounds that cost a connection
}

// Message is what the policy knows of one.
type Message struct {
	Topic  string
	Device string // empty for the gateway's own
	Size   int
}

// Refusal is a broker's no.
type Refusal struct {
	Reason   string
	Closes   bool // it cost the connection
	Passing  bool // it names the broker's state, such as a spent quota
	Content  bool // it names the message's size or content, and not its topic
	Foreseen bool // the message was not sent, since it is over a stated limit
}

// Policy is for one goroutine.
type Policy struct {
	timing  Timing
	queues  map[string]*queue
	due     dueOrder
	devices map[string]*device
	round   *round
	rounds  uint64
	closes  gate
	woken   time.Time
	held    [2]int // queues of topics: the devices', and the gateway's own

	largest  int // of the messages that the broker has taken
	seed     maphash.Seed
	familiar [1 << 14]uint32 // hashes of topics that the broker has taken
}

// device is what was learned about one that has a queue.
type device struct {
	name         string
	queues       int
	closedTopics int
	refusedSize  int // the least that seems to be over an unstated limit
	closes       gate
}

// gate spaces out the rounds that end in a close.
type gate struct {
	wait  backoff.Backoff
	until time.Time
}

func (g *gate) shut(now time.Time) { g.until = now.Add(g.wait.Next()) }

func (g *gate) open() {
	g.until = time.Time{}
	g.wait.Reset()
}

// New returns a policy with no queue.
func New(t Timing) *Policy {
	return &Policy{
		timing: t, queues: map[string]*queue{}, devices: map[string]*device{}, seed: maphash.MakeSeed(),
		closes: gate{wait: backoff.Backoff{First: t.Retry, Max: maxCloseGap}},
	}
}

// Load takes up a queue from an earlier run, unless it is known. It is due at once.
func (p *Policy) Load(name, device string) {
	if p.Holds(name) {
		return
	}
	q := p.open(name, device)
	q.refusal = Refusal{Reason: "it refused this before the gateway's last start or reload", Closes: true}
}

// Action is what to do with a message from the backlog.
type Action uint8

// The actions.
const (
	Send   Action = iota
	Wait          // its topic's queue is being released: wait for that to end, or else join it
	Divert        // set it aside without sending it
)

// Admit says what to do with a message that is next in its lane.
func (p *Policy) Admit(m Message) Action {
	if len(p.queues) == 0 {
		return Send
	}
	q, d := p.queues[m.Topic], p.devices[m.Device]
	switch {
	case q != nil && p.round != nil && p.round.queue == q && p.round.Kind == Release:
		return Wait
	case q != nil, p.SeemsTooLarge(m):
		return Divert
	case d != nil && (d.closedTopics >= distrustAfter || d.queues >= maxDeviceQueues) && !p.isFamiliar(m.Topic):
		return Divert
	}
	return Send
}

// Holds reports whether messages of a topic wait in its queue.
func (p *Policy) Holds(topic string) bool { return p.queues[topic] != nil }

// Held returns how many topics wait in a queue: the gateway's own, or the devices'.
func (p *Policy) Held(own bool) int {
	if own {
		return p.held[1]
	}
	return p.held[0]
}

// SeemsTooLarge reports whether m is like a message of its device, or on its topic, that the broker refused for its size.
func (p *Policy) SeemsTooLarge(m Message) bool {
	like := func(d *device) bool { return d != nil && d.refusedSize > 0 && m.Size > max(p.largest, d.refusedSize/2) }
	q := p.queues[m.Topic]
	return like(p.devices[m.Device]) || q != nil && like(q.device)
}

func (p *Policy) slot(topic string) (slot *uint32, mark uint32) {
	hash := maphash.String(p.seed, topic)
	return &p.familiar[hash%uint64(len(p.familiar))], uint32(hash>>32) | 1
}

func (p *Policy) isFamiliar(topic string) bool {
	slot, mark := p.slot(topic)
	return *slot == mark
}

// Accepted learns from a message that the broker took.
func (p *Policy) Accepted(m Message) {
	slot, mark := p.slot(m.Topic)
	*slot, p.largest = mark, max(p.largest, m.Size)
	if m.Size > leastLimit {
		if d := p.devices[m.Device]; d != nil && m.Size >= d.refusedSize {
			d.refusedSize = 0
		}
	}
}

// Tries returns how often in a row a message must fail, each time by itself, to be set aside.
func (p *Policy) Tries(m Message, r Refusal) int {
	d := p.devices[m.Device]
	switch {
	case r.Foreseen:
		return 1
	case r.Passing:
		return 8
	case r.Closes && (d == nil || d.closes.until.IsZero()):
		return 3 // a link also breaks by itself
	}
	return 2
}

// Overtaken returns the name of a device's queue of overtaken messages. No topic has such a name.
func Overtaken(device string) string { return "\x00" + device }

// IsOvertaken reports whether a queue has such a name. Its messages must not be
// retained, since a newer value may stand.
func IsOvertaken(queue string) bool { return strings.HasPrefix(queue, "\x00") }

// QueueFor returns the queue for a message, given whether a later one of its topic was accepted.
func (p *Policy) QueueFor(m Message, overtaken bool) string {
	d := p.devices[m.Device]
	full := len(p.queues) >= maxQueues || d != nil && d.queues >= maxDeviceQueues
	if overtaken || full && p.queues[m.Topic] == nil {
		return Overtaken(m.Device)
	}
	return m.Topic
}

// Explain says why a message that was diverted is in a queue.
func (p *Policy) Explain(m Message) string {
	if q := p.queues[m.Topic]; q != nil {
		return "an earlier message on its topic is refused: " + q.refusal.Reason
	}
	if p.SeemsTooLarge(m) {
		return "it refused a message of about this size"
	}
	return "it refused several other new topics of this device"
}

// Added notes that a message has joined a queue. With no refusal, it was diverted.
func (p *Policy) Added(name string, m Message, r *Refusal, now time.Time) {
	q := p.queues[name]
	if q != nil {
		if r != nil {
			p.learn(q.device, m, *r)
		}
		if q.eager && !IsOvertaken(name) && q.place >= 0 {
			q.fresh, q.exempt = true, q.exempt || q.untried && !q.refusal.Content // a topic that comes again is no one-off name
			p.schedule(q, now)
		}
		return
	}
	q = p.open(name, m.Device)
	if r == nil {
		q.untried, q.refusal = true, Refusal{Reason: p.Explain(Message{Device: m.Device, Size: m.Size}), Closes: true, Content: p.SeemsTooLarge(m)}
	} else {
		q.refusal = p.learn(q.device, m, *r)
	}
	if r != nil && r.Closes {
		q.device.closes.shut(now)
		q.exempt = !q.refusal.Content && q.device.queues == 1 // for a device's first, since the link may have broken by itself
		if !p.isFamiliar(m.Topic) && !q.refusal.Content {
			q.device.closedTopics++
		}
	}
	q.retryAt = now.Add(q.retry.Next())
	p.schedule(q, q.retryAt)
}

// learn returns r with what m's size suggests. A broker that closes may not say why.
func (p *Policy) learn(d *device, m Message, r Refusal) Refusal {
	if r.Foreseen || m.Size <= leastLimit || !r.Closes && !r.Content {
		return r
	}
	if m.Size > p.largest {
		r.Content, d.refusedSize = true, min(m.Size, cmp.Or(d.refusedSize, m.Size))
	} else {
		p.largest = m.Size / 2 // the limit may have been lowered
	}
	return r
}

// RetryAll makes every queue due now.
func (p *Policy) RetryAll(now time.Time) {
	p.woken = now
	p.closes.open()
	for _, d := range p.devices {
		d.closes.open()
	}
	for _, q := range p.due {
		q.due, q.retryAt = now, now
	}
	heap.Init(&p.due)
}
