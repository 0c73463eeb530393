// Package batch codes runs of records, in memory and compressed for the disk.
package batch

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Mark holds a record's numbers. Each is stored as its distance from the record before.
type Mark struct {
	Position uint64
	N        uint64 // the second half of the id
	Micros   int64  // receipt, on the boot clock
}

// Entry is one record.
type Entry struct {
	Mark
	Body []byte
}

// MaxOverhead is the most that Append adds to a body.
const MaxOverhead = 4 * binary.MaxVarintLen64

// Append appends e, which follows the record at previous, to dst.
func Append(dst []byte, previous Mark, e Entry) []byte {
	dst = binary.AppendUvarint(dst, e.Position-previous.Position)
	dst = binary.AppendVarint(dst, int64(e.N-previous.N))
	dst = binary.AppendVarint(dst, e.Micros-previous.Micros)
	return field.AppendBytes(dst, e.Body)
}

// Batch is a run of records from one stream and one boot.
type Batch struct {
	Stream uint64
	Boot   clock.BootID
	Base   Mark // what the first record is measured from
	Data   []byte
}

// Next takes the first record off b.
func (b *Batch) Next() (Entry, bool) {
	r := field.Reader{Rest: b.Data}
	e := Entry{Mark: Mark{
		Position: b.Base.Position + r.Uvarint(),
		N:        b.Base.N + uint64(r.Varint()),
		Micros:   b.Base.Micros + r.Varint(),
	}, Body: r.Bytes()}
	b.Data = r.Rest
	if r.Failed {
		return Entry{}, false
	}
	b.Base = e.Mark
	return e, true
}

// Stamp returns when a record of b was received.
func (b *Batch) Stamp(e Entry) clock.Stamp {
	return clock.Stamp{Boot: b.Boot, At: clock.Instant(e.Micros * 1000)}
}

// FirstStamp returns when the first record was received.
func (b Batch) FirstStamp() clock.Stamp {
	e, _ := b.Next()
	return b.Stamp(e)
}

// After returns the records of b that lie beyond position.
func (b Batch) After(position uint64) Batch {
	for b.Base.Position < position {
		rest := b
		if e, ok := rest.Next(); !ok || e.Position > position {
			break
		}
		b = rest
	}
	return b
}

// All yields the records of b.
func (b Batch) All(yield func(Entry) bool) {
	for e, ok := b.Next(); ok && yield(e); e, ok = b.Next() {
	}
}

// Codec is a kind of compression. The values are stored.
type Codec byte

const (
	// Quick is Snappy. It has no cost per call, which suits the few records of one commit.
	Quick Codec = 1
	// Tight is zstd. It halves that size, given some kilobytes to work on.
	Tight Codec = 2
)

// The zstd coders are made on first use, since a gateway that stays online
// needs neither. The window need only span one batch, and sets their memory.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(64<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false),
			zstd.WithAllLitEntropyCompression(true))
		return e // only a wrong option fails
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(largest))
		return d
	})
)

// largest is above MQTT's largest packet, 256 MiB.
const largest = 257 << 20

// AppendHeader appends all of b but its records.
func (b Batch) AppendHeader(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(binary.AppendUvarint(dst, b.Stream), uint64(b.Boot))
	return binary.AppendVarint(field.AppendUvarints(dst, b.Base.Position, b.Base.N), b.Base.Micros)
}

// ReadHeader reads what AppendHeader wrote.
func ReadHeader(r *field.Reader) Batch {
	return Batch{Stream: r.Uvarint(), Boot: clock.BootID(r.Uint64()), Base: Mark{Position: r.Uvarint(), N: r.Uvarint(), Micros: r.Varint()}}
}

// Pack appends the stored form of b to dst.
func (b Batch) Pack(dst []byte, codec Codec) []byte {
	dst = b.AppendHeader(append(dst, byte(codec)))
	if codec == Tight {
		return encoder().EncodeAll(b.Data, dst)
	}
	dst = slices.Grow(dst, s2.MaxEncodedLen(len(b.Data)))
	return dst[:len(dst)+len(s2.EncodeSnappy(dst[len(dst):cap(dst)], b.Data))]
}

// Unpack reads what Pack wrote. The records go into scratch if they fit, and share no memory with packed.
func Unpack(packed, scratch []byte) (Batch, error) {
	r := field.Reader{Rest: packed}
	codec := Codec(r.Byte())
	b := ReadHeader(&r)
	var err error
	switch n, _ := s2.DecodedLen(r.Rest); {
	case codec == Tight && !r.Failed:
		b.Data, err = decoder().DecodeAll(r.Rest, scratch[:0])
	case codec == Quick && n <= largest:
		b.Data, err = s2.Decode(scratch, r.Rest)
	default:
		err = fmt.Errorf("it is cut short, too long, or has the unknown codec %d", codec)
	}
	if err != nil {
		return Batch{}, fmt.Errorf("unpack a batch: %w", err)
	}
	return b, nil
}
