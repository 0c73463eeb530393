package command

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Options are what a receiver takes from the configuration.
type Options struct {
	Routes  *route.Table
	MaxSize func() int
	// Private takes the messages on PrivateTopic, if that is set. They are not for devices.
	PrivateTopic string
	Private      func(payload []byte, ack func())
}

// Receiver takes one connection's messages. It is safe for concurrent use.
type Receiver struct {
	inbox   *Inbox
	options Options

	started, closed chan struct{}
	link            *link.Link
	number          uint64 // of the connection
	finishing       atomic.Bool
	stale           chan struct{} // a filter has joined unchecked

	order    sync.Mutex // held while a message or an accepted publish takes effect
	received uint64
	accepted fifo.Queue[*Outgoing] // until the messages ahead of their PUBACKs are through

	// The inbox's lock guards the rest.
	subscribed bool
	heard      time.Time
	replays    replays
	unchecked  []string            // filters with live messages that may be retained
	replayed   int                 // bytes, since that was last asked
	packets    fifo.Queue[takenAt] // when the history's packets were taken
}

type takenAt struct {
	number uint64
	at     time.Time
}

// NewReceiver returns the receiver of a connection that is about to be made. It holds messages back until Start.
func (in *Inbox) NewReceiver(o Options) *Receiver {
	return &Receiver{
		inbox: in, options: o,
		started: make(chan struct{}), closed: make(chan struct{}), stale: make(chan struct{}, 1),
	}
}

// Start follows CONNACK.
func (r *Receiver) Start(l *link.Link) {
	in := r.inbox
	in.mu.Lock()
	defer in.unlock()
	r.link, r.replays = l, replays{asked: map[string]bool{}, seen: map[digest]replay{}, arriving: l.SessionPresent, leftOver: in.replaysOwed, settled: in.replayed}
	in.connections++
	r.number = in.connections
	if !l.SessionPresent {
		in.history.packets.removeThrough(in.history.count)
		clear(in.echoes.awaited)
	}
	in.echoes.resume(time.Now())
	r.notePacket(time.Now()) // any resends come first
	close(r.started)
}

// Close ends the receiver, started or not.
func (r *Receiver) Close() {
	in := r.inbox
	in.mu.Lock()
	defer in.unlock()
	r.finishing.Store(true)
	close(r.closed)
	if r.link == nil {
		return
	}
	if r.subscribed {
		in.replayed = r.replays.complete()
	}
	r.forgetPackets(r.link.Heard())
	in.echoes.sweep(r.link.Heard())
	if value := in.echoes.encode(); value != nil || in.storedEchoes {
		in.history.writes, in.storedEchoes = append(in.history.writes, write{echoesKey, value}), value != nil
	}
}

// Finish takes no more messages, and waits until those taken are acknowledged.
func (r *Receiver) Finish(ctx context.Context) {
	r.finishing.Store(true)
	done := make(chan struct{})
	r.inbox.acks.owe(func() { close(done) })()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// Receive takes the broker's next message.
func (r *Receiver) Receive(d link.Delivery) {
	select {
	case <-r.started:
	case <-r.closed:
	}
	r.order.Lock()
	defer r.order.Unlock()
	r.received++
	r.take(d)
	r.settleAccepted()
}

func (r *Receiver) take(d link.Delivery) {
	safe := func() {}
	if d.QoS > 0 {
		if r.finishing.Load() {
			return // it stays with the broker
		}
		safe = r.inbox.acks.owe(d.Ack)
	}
	to, routed := r.options.Routes.Down(d.Topic)
	switch {
	case d.Topic == r.options.PrivateTopic && !d.Retain && d.Oversize == 0:
		r.options.Private(d.Payload, safe)
		return
	case r.link == nil:
	case routed:
		r.bringDown(d, to, safe)
		return
	case r.options.Routes.Subscription(d.Topic) == "" && !route.IsOwn(d.Topic):
		r.undelivered(d.Topic, "no_route", "no route brings its topic down")
	}
	safe()
}

func (r *Receiver) undelivered(topic, cause, words string) {
	deps := r.inbox.deps
	deps.Store.Report(downlink.Undelivered(deps.Clock.Stamp(), topic, cause, words))
}

func (r *Receiver) bringDown(d link.Delivery, to route.Destination, safe func()) {
	in := r.inbox
	_, goesUp := r.options.Routes.Up(to.Topic)
	size := max(d.Oversize, len(d.Topic)+len(d.Payload))
	in.mu.Lock()
	news, retained := r.classify(&d, time.Now())
	retain := retained && !to.Once
	// A repeat mends the local value, unless a local client may have set a later one.
	quiet := news != fresh && retain && (news == confirmed || !goesUp)
	tooLarge := size > r.options.MaxSize()
	if news != fresh && !quiet || tooLarge {
		in.unlock()
		if news == fresh {
			r.undelivered(d.Topic, "too_large", fmt.Sprintf("it has %d bytes, and the limit is %d", size, r.options.MaxSize()))
		}
		safe()
		return
	}
	if retain && goesUp {
		if len(in.cameDown) >= maxTopics {
			clear(in.cameDown)
		}
		in.cameDown[digestOf(d.Topic, nil)] = arrival{in.deps.Clock.Now(), r.number, r.received}
	}
	writes, number := in.history.take(), in.history.count
	in.unlock()

	if !quiet {
		in.Count.Add(1)
	}
	c := downlink.Command{Message: d.Message, Upstream: d.Topic, Quiet: quiet}
	c.Topic, c.Retain = to.Topic, retain
	if r.link.Version() != link.V5 && !retained && !to.Once {
		c.Missed = func() { in.noteMissed(number, d.Topic, to.Topic) }
	}
	in.inject(c, writes, safe)
}

// classify enters a message in the history. It returns what the message adds, and
// whether it sets or clears its topic's retained value. It needs the inbox's lock.
func (r *Receiver) classify(d *link.Delivery, now time.Time) (news novelty, retained bool) {
	h, v5 := r.inbox.history, r.link.Version() == link.V5
	topic, message := digestOf(d.Topic, nil), digestOf(d.Topic, d.Payload)
	if d.Oversize > 0 {
		message = digestOf(d.Topic, strconv.AppendInt(nil, int64(d.Oversize), 10))
	}
	r.heard = now
	if d.QoS > 0 && d.Retain && !v5 {
		h.packets.remove(packetOf(d.ID)) // a replay is known by its content, and costs no write
	} else if d.QoS > 0 {
		r.forgetPackets(now)
		resent := h.resent(d.ID, d.Duplicate, message)
		r.notePacket(now)
		if resent {
			return repeated, false
		}
	}
	live := !d.Retain
	if len(r.inbox.echoes.awaited) > 0 && (live || v5) {
		echo := r.inbox.echoes.take(echoOf(&d.Message), now)
		if echo {
			return repeated, false
		}
	}
	empty := len(d.Payload)+d.Oversize == 0
	switch {
	case live && v5:
		return fresh, false
	case live:
		r.uncheck(r.options.Routes.Subscription(d.Topic))
		if empty {
			h.cleared(topic, false)
		} else {
			h.mayBeRetained(message, false)
		}
		return fresh, empty
	case empty:
		h.cleared(topic, true)
		return fresh, true
	}
	r.replayed += len(d.Topic) + len(d.Payload)
	news = h.isRetained(topic, message)
	meant := r.replays.note(r.options.Routes.Subscription(d.Topic), topic, news)
	if v5 && meant {
		news = fresh
	}
	return news, true
}

func (r *Receiver) uncheck(filter string) {
	if !slices.Contains(r.unchecked, filter) {
		r.unchecked = append(r.unchecked, filter)
		wake.Signal(r.stale)
	}
}

func (r *Receiver) notePacket(now time.Time) {
	if items := r.packets.Items(); len(items) > 0 && now.Sub(items[len(items)-1].at) < time.Second {
		items[len(items)-1].number = r.inbox.history.count
	} else {
		r.packets.Push(takenAt{r.inbox.history.count, now})
	}
}

// forgetPackets drops those that the broker will not send again. One that reuses
// identifiers could otherwise have a new message taken for an old one.
func (r *Receiver) forgetPackets(heard time.Time) {
	for r.packets.Len() > 0 && heard.Sub(r.packets.Front().at) > ackTimeout && r.inbox.acks.len() <= 1 {
		r.inbox.history.packets.removeThrough(r.packets.Pop().number)
	}
}

// Holds reports whether the broker has shown, on this connection, a retained message on a topic.
func (r *Receiver) Holds(upstream string) bool {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	return r.replays.seen[digestOf(upstream, nil)] != replayAwaited
}

// beginReplay comes before a SUBSCRIBE. It returns the history's latest event.
func (r *Receiver) beginReplay() uint64 {
	r.inbox.mu.Lock()
	defer r.inbox.unlock()
	r.subscribed = true
	r.inbox.setReplaysOwed(r.link.Version() == link.V5 && len(r.options.Routes.Subscriptions()) > 0)
	return r.inbox.history.count
}

// follow subscribes to filters, and returns those that the broker refuses.
func (r *Receiver) follow(ctx context.Context, filters []string) (refused []string, err error) {
	r.inbox.mu.Lock()
	for _, filter := range filters {
		r.replays.asked[filter] = true
	}
	r.inbox.mu.Unlock()
	return r.link.Follow(ctx, filters...)
}

func (r *Receiver) isQuiet(d time.Duration) bool {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	return time.Since(r.heard) >= d && r.inbox.acks.len() == 0
}

// endReplay forgets what was unconfirmed before the SUBSCRIBE: it is not retained.
// checked is the history's latest event at the last SUBSCRIBE, if there were several.
func (r *Receiver) endReplay(before, checked uint64) {
	r.inbox.mu.Lock()
	defer r.inbox.unlock()
	r.replays.arriving = false
	r.inbox.setReplaysOwed(false)
	r.inbox.history.unconfirmed.removeThrough(before)
	r.inbox.reportMissed(checked)
}

func (r *Receiver) takeReplayed() (size int) {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	size, r.replayed = r.replayed, 0
	return size
}

func (r *Receiver) takeUnchecked() (filters []string) {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	filters, r.unchecked = r.unchecked, nil
	return filters
}
