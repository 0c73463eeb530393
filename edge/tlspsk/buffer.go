package tlspsk

import (
	"math/bits"
	"sync"
)

const (
	minBufferShift = 11 // 2 KiB holds a flight of the handshake, or a small record
	minBuffer      = 1 << minBufferShift
)

// pools holds spare buffers of each power of two from minBuffer to 1 MiB.
var pools [10]sync.Pool

// A buffer holds bytes on their way to or from the socket. A connection has one
// only while there are bytes in it, so nil is the usual empty buffer.
type buffer struct {
	data []byte
	read int // data[:read] is used up
}

func sizeClass(size int) int {
	return bits.Len(uint(max(size, minBuffer)-1)) - minBufferShift
}

func newBuffer(size int) *buffer {
	class := sizeClass(size)
	if class >= len(pools) {
		return &buffer{data: make([]byte, 0, size)}
	}
	if b, ok := pools[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{data: make([]byte, 0, minBuffer<<class)}
}

func (b *buffer) unread() []byte {
	if b == nil {
		return nil
	}
	return b.data[b.read:]
}

// reserve returns a buffer with the same unread bytes and room for n more.
// Slices of b are invalid afterwards.
func (b *buffer) reserve(n int) *buffer {
	if b != nil && cap(b.data)-len(b.data) >= n {
		return b
	}
	next := newBuffer(len(b.unread()) + n)
	next.data = append(next.data, b.unread()...)
	b.release()
	return next
}

func (b *buffer) release() {
	if b == nil {
		return
	}
	if class := sizeClass(cap(b.data)); class < len(pools) {
		b.data, b.read = b.data[:0], 0
		pools[class].Put(b)
	}
}
