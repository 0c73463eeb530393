package link

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// The same in every version.
var (
	pingPacket       = []byte{0xC0, 0}
	disconnectPacket = []byte{0xE0, 0}
)

// A DISCONNECT of MQTT 5, with a Session Expiry Interval of zero.
var endSessionPacket = []byte{0xE0, 7, 0, 5, 0x11, 0, 0, 0, 0}

// A buffer that a burst grew beyond this is not kept for the quiet times.
const keptBuffer = 256 << 10

// wire is the connection as the libraries see it. A write only fills a buffer,
// so a dead link blocks nobody, and many packets share one system call.
type wire struct {
	net.Conn
	in        *inbound
	lastWrite atomicTime
	work      chan struct{}

	mu      sync.Mutex // held for a whole packet
	pending []byte
	pings   uint64
	held    bool
	waiters []chan struct{}
}

func newWire(conn net.Conn, version Version, maxIncoming func() int) *wire {
	return &wire{Conn: conn, in: newInbound(conn, version, maxIncoming), work: make(chan struct{}, 1)}
}

func (w *wire) Read(p []byte) (int, error) { return w.in.Read(p) }

// Lock begins a packet. paho.golang calls it around its writes.
func (w *wire) Lock() { w.mu.Lock() }

// Unlock ends a packet.
func (w *wire) Unlock() {
	due := !w.held && len(w.pending)+len(w.waiters) > 0
	w.mu.Unlock()
	if due {
		wake.Signal(w.work)
	}
}

// Write is called between Lock and Unlock.
func (w *wire) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	return len(p), nil
}

func (w *wire) send(packet []byte) {
	w.Lock()
	defer w.Unlock()
	w.pending = append(w.pending, packet...)
}

// ping returns the ping's number, from 1.
func (w *wire) ping() uint64 {
	w.Lock()
	defer w.Unlock()
	w.pending = append(w.pending, pingPacket...)
	w.pings++
	return w.pings
}

// answer sends one of the four packets that are only an identifier when all is well.
func (w *wire) answer(first byte, id uint16) { w.send([]byte{first, 2, byte(id >> 8), byte(id)}) }

func (w *wire) hold(held bool) {
	w.Lock()
	defer w.Unlock()
	w.held = held
}

func (w *wire) flushed() <-chan struct{} {
	w.Lock()
	defer w.Unlock()
	waiter := make(chan struct{})
	w.waiters = append(w.waiters, waiter)
	return waiter
}

func (w *wire) flushUntil(done <-chan struct{}) {
	var out []byte
	for {
		select {
		case <-done:
			return
		case <-w.work:
		}
		w.mu.Lock()
		out, w.pending = w.pending, out[:0]
		waiters := w.waiters
		w.waiters = nil
		w.mu.Unlock()
		if len(out) > 0 {
			w.lastWrite.set()
			if _, err := w.Conn.Write(out); err != nil {
				// The reader reports it, after the acknowledgements that came before.
				_ = w.SetReadDeadline(time.Now().Add(time.Second))
				return
			}
		}
		for _, waiter := range waiters {
			close(waiter)
		}
		if cap(out) > keptBuffer && len(out) < keptBuffer/16 {
			out = nil
		}
	}
}

// Contexts and the keep-alive bound every wait, so the libraries' deadlines are ignored.
func (w *wire) SetDeadline(time.Time) error      { return nil }
func (w *wire) SetWriteDeadline(time.Time) error { return nil }

// atomicTime is a reading of the monotonic clock that goroutines share.
type atomicTime struct{ sinceOrigin atomic.Int64 }

var origin = time.Now()

func (m *atomicTime) set()           { m.sinceOrigin.Store(int64(time.Since(origin))) }
func (m *atomicTime) get() time.Time { return origin.Add(time.Duration(m.sinceOrigin.Load())) }
