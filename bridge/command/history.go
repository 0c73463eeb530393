package command

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
)

// The bridge's keys in the buffer's Meta table.
const (
	commandKey       = "bridge/command/"
	subscriptionsKey = "bridge/subscriptions"
)

// How many commands are remembered, of each of the two kinds.
const remembered = 4096

// digest stands for a command's topic and payload.
type digest [12]byte

func digestOf(d *link.Delivery) digest {
	hash := sha256.New()
	hash.Write([]byte(d.Topic + "\x00"))
	hash.Write(d.Payload)
	return digest(hash.Sum(nil))
}

func (m digest) key() string { return commandKey + hex.EncodeToString(m[:]) }

// History remembers, across restarts, which commands have run. A broker replays
// its retained messages at every SUBSCRIBE, and a replay of one that has run is
// skipped. A live command does not say whether it is retained, so all are noted.
type History struct {
	store *buffer.Store

	mu      sync.Mutex
	runs    map[digest]run
	order   [2]fifo.Queue[digest] // by kind, so that a stream of live commands cannot push out the replayed
	count   uint64
	filters []string
}

type run struct {
	number uint64
	kind   byte
}

const (
	live byte = iota
	replayed
)

// NewHistory returns a history that is empty until it is loaded.
func NewHistory(store *buffer.Store) *History { return &History{store: store, runs: map[digest]run{}} }

// Load reads what earlier runs stored.
func (h *History) Load() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.store.Scan(buffer.Meta, func(key string, value []byte) error {
		if key == subscriptionsKey {
			h.filters = strings.FieldsFunc(string(value), func(r rune) bool { return r == 0 })
		}
		text, ok := strings.CutPrefix(key, commandKey)
		if m, _ := hex.DecodeString(text); ok && len(m) == len(digest{}) && len(value) == 9 && value[8] <= replayed {
			h.runs[digest(m)] = run{binary.BigEndian.Uint64(value), value[8]}
		}
		return nil
	})
	for _, m := range slices.SortedFunc(maps.Keys(h.runs), func(a, b digest) int { return cmp.Compare(h.runs[a].number, h.runs[b].number) }) {
		h.order[h.runs[m].kind].Push(m)
		h.count = h.runs[m].number
	}
	return err
}

// admit reports whether a command is to run. If so, settle follows.
func (h *History) admit(m digest, replay bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	r, known := h.runs[m]
	if known && (!replay || r.kind == replayed) {
		return !replay
	}
	h.count++
	r = run{h.count, live}
	if replay {
		r.kind = replayed
	}
	h.runs[m] = r
	order := &h.order[r.kind]
	order.Push(m)
	var change buffer.Change
	if order.Len() > remembered {
		if oldest := *order.Front(); h.runs[oldest].kind == r.kind {
			delete(h.runs, oldest)
			change.Delete(buffer.Meta, oldest.key())
		}
		order.Pop()
	}
	if known {
		r.put(&change, m)
	}
	submit(h.store, &change)
	return !known
}

// settle stores that a command has run, or forgets one that could not.
func (h *History) settle(m digest, ran bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var change buffer.Change
	if r, known := h.runs[m]; ran && known {
		r.put(&change, m)
	} else {
		delete(h.runs, m)
		change.Delete(buffer.Meta, m.key())
	}
	submit(h.store, &change)
}

func (r run) put(change *buffer.Change, m digest) {
	change.Put(buffer.Meta, m.key(), append(binary.BigEndian.AppendUint64(nil, r.number), r.kind))
}

func (h *History) subscriptions() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.filters)
}

func (h *History) setSubscriptions(filters []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.filters, filters) {
		h.filters = filters
		var change buffer.Change
		change.Put(buffer.Meta, subscriptionsKey, []byte(strings.Join(filters, "\x00")))
		submit(h.store, &change)
	}
}

func submit(store *buffer.Store, change *buffer.Change) {
	if !change.Empty() {
		_, _ = store.Submit(change) // the store keeps and retries a change that appends nothing
	}
}
