package wsconn

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"os"
	"time"

	"github.com/coder/websocket"
)

const chunkSize = 4 << 10

// Conn is the bytes of a WebSocket's binary messages, as one stream. It is not
// safe for concurrent use, and its owner has to call Release.
//
// The library cannot resume a read that found nothing. So it reads in a
// coroutine, which runs only inside Read and yields where it would block.
type Conn struct {
	net.Conn
	socket    *websocket.Conn
	transport transport
	resume    func() ([]byte, bool)
	stop      func()
	unread    []byte
	err       error // why the coroutine ended
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	if c.resume == nil {
		c.resume, c.stop = iter.Pull(c.receive)
	}
	if len(c.unread) == 0 {
		c.transport.reading = true
		chunk, open := c.resume()
		c.transport.flush()
		if !open {
			return 0, c.err
		}
		if chunk == nil {
			return 0, os.ErrDeadlineExceeded
		}
		c.unread = chunk
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// receive yields what arrives, and nil whenever there is no more for now.
func (c *Conn) receive(yield func([]byte) bool) {
	c.transport.pause = func() bool { return yield(nil) }
	buffer := make([]byte, chunkSize)
	for c.err == nil {
		c.err = c.receiveMessage(buffer, yield)
	}
	switch {
	case c.transport.err != nil:
		c.err = c.transport.err // as the caller would have seen it without a WebSocket
	case websocket.CloseStatus(c.err) != -1:
		c.err = io.EOF
	}
}

func (c *Conn) receiveMessage(buffer []byte, yield func([]byte) bool) error {
	kind, message, err := c.socket.Reader(untimed{context.Background()})
	if err == nil && kind != websocket.MessageBinary {
		return errors.New("it sent a WebSocket text message, and MQTT needs binary ones") // [MQTT-6.0.0-1]
	}
	for err == nil {
		var n int
		n, err = message.Read(buffer)
		if c.transport.err != nil {
			return c.transport.err // what came of a frame that was cut short is still masked
		}
		if n > 0 && !yield(buffer[:n]) {
			return net.ErrClosed
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
	}
	return err
}

// untimed keeps the library from giving a ping 5 s to arrive, in which the gateway may
// not be reading at all. A context whose deadline is earlier gets no timer from
// context.WithTimeout, and this one is never done.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Unix(0, 0), true }

// Write sends p as one message.
func (c *Conn) Write(p []byte) (int, error) {
	if err := c.socket.Write(context.Background(), websocket.MessageBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close says goodbye without waiting for the answer, and closes the stream below.
func (c *Conn) Close() error {
	c.stopReading()
	_ = c.socket.Close(websocket.StatusNormalClosure, "") // it fails to read the answer
	return c.Conn.Close()
}

// Release frees all that c holds. It leaves the stream below alone.
func (c *Conn) Release() {
	c.stopReading()
	_ = c.socket.CloseNow() // it fails only if it is closed already
}

func (c *Conn) stopReading() {
	c.transport.err = net.ErrClosed
	if c.stop != nil {
		c.stop()
	}
}

// transport is the stream as the library sees it: one that blocks.
type transport struct {
	net.Conn
	pause   func() (resumed bool)
	err     error // permanent
	reading bool
	answers []byte // to pings. Thousands may come in one read, so they leave together
}

func (t *transport) Write(p []byte) (int, error) {
	if !t.reading {
		return t.Conn.Write(p)
	}
	t.answers = append(t.answers, p...)
	return len(p), nil
}

func (t *transport) flush() {
	if len(t.answers) > 0 {
		_, _ = t.Conn.Write(t.answers) // a broken stream shows on the next read
	}
	t.reading, t.answers = false, nil
}

func (t *transport) Read(p []byte) (int, error) {
	for t.err == nil {
		n, err := t.Conn.Read(p)
		switch {
		case n > 0 || err == nil:
			return n, nil
		case !errors.Is(err, os.ErrDeadlineExceeded) || t.pause == nil:
			t.err = err
		case !t.pause():
			t.err = net.ErrClosed
		}
	}
	return 0, t.err
}

// Close does nothing, since the library may call it from a timer's goroutine.
func (t *transport) Close() error { return nil }
