package format

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// MaxBatched is the largest payload that may travel in a batch.
const MaxBatched = 16 << 20

const (
	batchVersion = 1
	maxMessages  = 16384

	// A gateway closes a batch at 1 MiB, or after one larger message, and counts a
	// user property as 32 bytes or more. The reader's limits follow from that, and
	// keep a forged batch from exhausting memory.
	maxHeaderBytes    = 10 << 20
	maxUserProperties = 1 << 20 / 32
	maxObjects        = maxMessages + 2
	maxLists          = maxMessages + maxUserProperties + 5
	maxCommas         = 13*maxMessages + 2*maxUserProperties
)

var errTooLarge = errors.New("it is larger than any that a gateway sends")

// batchHeader is in columns and differences, which compress far better than an
// object for each message.
type batchHeader struct {
	Version int             `json:"version"`
	Gateway string          `json:"gateway"`
	Stream  string          `json:"stream"`
	Topics  []string        `json:"topics"`
	N       []int64         `json:"n"`
	MS      []int64         `json:"ms"`
	Topic   []int           `json:"topic"`
	Size    []int           `json:"size"`
	Extra   map[int]*extras `json:"extra,omitempty"`
}

// Batch packs messages of one stream. The zero value is empty, and it can be
// used again after Finish.
type Batch struct {
	// Smallest spends several times the CPU on a few percent fewer bytes, unless the batch is large.
	Smallest bool

	header     batchHeader
	topics     map[string]int
	n, ms      int64
	body       []byte
	line, out  bytes.Buffer
	compressor *gzip.Writer
	level      int
}

// Add appends it, and reports false if it belongs to another stream or the batch is full.
func (b *Batch) Add(it *Item) bool {
	h := &b.header
	if len(h.N) == 0 {
		h.Stream, b.topics = it.Stream, map[string]int{}
	} else if h.Stream != it.Stream || len(h.N) == maxMessages {
		return false
	}
	index, ok := b.topics[it.Topic]
	if !ok {
		index, b.topics[it.Topic] = len(h.Topics), len(h.Topics)
		h.Topics = append(h.Topics, it.Topic)
	}
	if it.Retain || it.Uncertain || it.Properties != nil || it.FirstID != "" {
		if h.Extra == nil {
			h.Extra = map[int]*extras{}
		}
		h.Extra[len(h.N)] = new(extrasOf(it))
	}
	n, ms := int64(it.N), it.Time.UnixMilli()
	h.N, h.MS = append(h.N, n-b.n), append(h.MS, ms-b.ms)
	h.Topic, h.Size = append(h.Topic, index), append(h.Size, len(it.Payload))
	b.n, b.ms, b.body = n, ms, append(b.body, it.Payload...)
	return true
}

// Finish returns the compressed batch, valid until the next Finish, and empties b.
func (b *Batch) Finish(gateway string) []byte {
	h := &b.header
	h.Version, h.Gateway = batchVersion, gateway
	b.line.Reset()
	writeJSONLine(&b.line, h)

	b.out.Reset()
	level := 5 // on heartbeats, higher levels are slower and hardly smaller
	if b.Smallest && len(b.body) <= 256<<10 {
		level = gzip.BestCompression
	}
	if b.level != level {
		b.compressor, _ = gzip.NewWriterLevel(nil, level)
		b.level = level
	}
	b.compressor.Reset(&b.out)
	// Writes to a bytes.Buffer cannot fail.
	_, _ = b.compressor.Write(b.line.Bytes())
	if len(b.body) > 4<<10 {
		_ = b.compressor.Flush() // the payloads get a Huffman code of their own
	}
	_, _ = b.compressor.Write(b.body)
	_ = b.compressor.Close()

	*h = batchHeader{Topics: h.Topics[:0], N: h.N[:0], MS: h.MS[:0], Topic: h.Topic[:0], Size: h.Size[:0]}
	b.n, b.ms, b.body = 0, 0, b.body[:0]
	return b.out.Bytes()
}

// EmptyBatch returns a valid batch that holds no message.
func EmptyBatch(gateway string) []byte {
	b := Batch{header: batchHeader{Topics: []string{}, N: []int64{}, MS: []int64{}, Topic: []int{}, Size: []int{}}}
	return b.Finish(gateway)
}

// ParseBatch reads what Batch wrote. The items are in order, with valid topics.
func ParseBatch(data []byte) (gateway string, items []Item, err error) {
	h, body, err := openBatch(data)
	if err != nil {
		return "", nil, fmt.Errorf("not a batch: %w", err)
	}
	items = make([]Item, len(h.N))
	var n, ms int64
	for i := range items {
		if h.Topic[i] < 0 || h.Topic[i] >= len(h.Topics) || h.Size[i] < 0 || h.Size[i] > len(body) {
			return "", nil, fmt.Errorf("not a batch: message %d lies outside it", i)
		}
		n, ms = n+h.N[i], ms+h.MS[i]
		it := &items[i]
		it.Stream, it.N, it.Time = h.Stream, uint64(n), time.UnixMilli(ms)
		it.Topic, it.QoS = h.Topics[h.Topic[i]], 1
		it.Payload, body = body[:h.Size[i]:h.Size[i]], body[h.Size[i]:]
		if extra := h.Extra[i]; extra != nil {
			extra.apply(it)
		}
	}
	if len(body) > 0 {
		return "", nil, errors.New("not a batch: bytes follow its last message")
	}
	return h.Gateway, items, nil
}

func openBatch(data []byte) (h batchHeader, body []byte, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return h, nil, err
	}
	limited := &io.LimitedReader{R: reader, N: maxHeaderBytes}
	plain := bufio.NewReader(limited)
	line, err := plain.ReadBytes('\n')
	if err != nil && limited.N == 0 || tooManyValues(line) {
		return h, nil, errTooLarge
	} else if err != nil {
		return h, nil, err
	}
	if err := json.Unmarshal(line, &h); err != nil {
		return h, nil, err
	}
	if h.Version != batchVersion {
		return h, nil, fmt.Errorf("its version is %d, and this program reads %d", h.Version, batchVersion)
	}
	if len(h.MS) != len(h.N) || len(h.Topic) != len(h.N) || len(h.Size) != len(h.N) {
		return h, nil, errors.New("its columns differ in length")
	}
	if len(h.N) > maxMessages {
		return h, nil, errTooLarge
	}
	for _, name := range h.Topics {
		if err := topic.CheckName(name); err != nil {
			return h, nil, fmt.Errorf("a topic is invalid: %w", err)
		}
	}
	limited.N = int64(MaxBatched + 1 - plain.Buffered())
	body, err = io.ReadAll(plain)
	if len(body) > MaxBatched {
		return h, nil, errTooLarge
	}
	return h, body, err
}

// tooManyValues looks at a header before it is decoded, which can turn two bytes of JSON into a hundred.
func tooManyValues(line []byte) bool {
	var counts [256]int
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case !quoted:
			counts[c]++
		}
	}
	return counts['{'] > maxObjects || counts['['] > maxLists || counts[','] > maxCommas
}
