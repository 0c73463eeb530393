// Package command brings messages down from the upstream to the local broker, each once.
package command

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// MaxPending is how many messages may be on their way to the local broker before nothing more is read.
const MaxPending = 64

// A broker that is still heard this long after an acknowledgement has had it.
const ackTimeout = time.Minute

// Local is the broker that messages come down to.
type Local interface {
	Inject(downlink.Command)
}

// Deps are an inbox's neighbours.
type Deps struct {
	Local    Local
	Store    *buffer.Store
	Clock    *clock.Clock
	Warnings *status.Warnings
}

// Inbox is what outlives a connection: the history, and the acknowledgements that are
// owed. It is safe for concurrent use.
type Inbox struct {
	Count atomic.Int64 // of the messages that came down

	deps  Deps
	slots chan struct{} // one for each message that the local broker has yet to publish
	acks  acks

	mu            sync.Mutex
	history       *history
	echoes        echoes
	storedEchoes  bool
	subscriptions []string // that the broker's session may hold
	// replaysOwed is set from a SUBSCRIBE until its replays have all come. Those of the topics in replayed have.
	replaysOwed bool
	replayed    map[digest]bool
	connections uint64
	cameDown    map[digest]arrival
	missed      map[uint64]string // upstream and local topic, by the message's number in the history
}

// NewInbox returns an inbox that knows nothing until it is loaded.
func NewInbox(deps Deps) *Inbox {
	return &Inbox{
		deps: deps, slots: make(chan struct{}, MaxPending), history: newHistory(),
		echoes: echoes{awaited: map[digest]echo{}}, cameDown: map[digest]arrival{}, missed: map[uint64]string{},
	}
}

// Load reads what earlier runs stored.
func (in *Inbox) Load() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	h := in.history
	err := in.deps.Store.Scan(buffer.Meta, func(key string, value []byte) error {
		switch key {
		case subscriptionsKey:
			in.subscriptions = strings.FieldsFunc(string(value), func(r rune) bool { return r == 0 })
		case replaysOwedKey:
			in.replaysOwed = true
		case echoesKey:
			in.echoes.decode(value, time.Now())
			in.storedEchoes = true
		}
		h.count = max(h.count, in.loadMissed(key, value))
		for _, t := range h.tables() {
			h.count = max(h.count, t.load(key, value))
		}
		return nil
	})
	for _, t := range h.tables() {
		t.sort()
	}
	return err
}

// unlock stores what the history has gathered, and releases mu.
func (in *Inbox) unlock() {
	defer in.mu.Unlock()
	var change buffer.Change
	record(&change, in.history.take())
	if !change.Empty() {
		_, _ = in.deps.Store.Submit(&change) // the store keeps and retries a change that appends nothing
	}
}

// unwanted returns the subscriptions that the broker may hold, other than these, which it may from now on.
func (in *Inbox) unwanted(wanted []string) []string {
	in.mu.Lock()
	defer in.unlock()
	gone := slices.DeleteFunc(slices.Clone(in.subscriptions), func(filter string) bool { return slices.Contains(wanted, filter) })
	if !slices.Equal(in.subscriptions, wanted) {
		in.subscriptions = wanted
		in.history.writes = append(in.history.writes, write{subscriptionsKey, []byte(strings.Join(wanted, "\x00") + "\x00")})
	}
	return gone
}

// setReplaysOwed needs mu.
func (in *Inbox) setReplaysOwed(owed bool) {
	w := write{key: replaysOwedKey}
	if owed {
		w.value = []byte{1}
	}
	if owed != in.replaysOwed {
		in.replaysOwed, in.history.writes = owed, append(in.history.writes, w)
	}
}

// inject hands a command to the local broker. It waits while that is behind.
func (in *Inbox) inject(c downlink.Command, writes []write, safe func()) {
	in.slots <- struct{}{}
	held := false
	c.Record = func(change *buffer.Change) { record(change, writes) }
	c.Published = func() { <-in.slots }
	c.Stored = func(err error) {
		if err != nil {
			held = true
			in.deps.Warnings.Raise(status.CommandsHeld, "a command for an absent device cannot be stored here, so it and the later ones are not acknowledged, and more may wait at the broker: %v", err)
			return
		}
		if held {
			in.deps.Warnings.Clear(status.CommandsHeld)
		}
		safe()
	}
	in.deps.Local.Inject(c)
}

// acks sends acknowledgements in the order of arrival (MQTT 5.0, 4.6). The order spans
// connections, so the repeat of a packet is not acknowledged before the first is safe.
type acks struct {
	mu   sync.Mutex
	owed fifo.Numbered[owedAck]
}

type owedAck struct {
	send func()
	safe bool
}

// owe queues an acknowledgement, and returns the function to call once its message is safe.
func (a *acks) owe(send func()) (safe func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	number := a.owed.End()
	a.owed.Push(owedAck{send: send})
	return sync.OnceFunc(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.owed.At(number).safe = true
		for a.owed.Len() > 0 && a.owed.Front().safe {
			a.owed.Front().send()
			a.owed.Pop()
		}
	})
}

func (a *acks) len() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.owed.Len()
}
