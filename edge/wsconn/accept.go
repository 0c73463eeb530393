// Package wsconn carries MQTT over WebSocket (MQTT 5.0, section 6) on a
// connection that does not block.
package wsconn

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"

	"github.com/coder/websocket"
)

const (
	// A browser sends the cookies of every port of the host along.
	maxRequest = 16 << 10
	// Each connection keeps its buffers, and longer frames pass them by.
	bufferSize = 1 << 10
)

// ErrNotWebSocket says that the client did not ask for a WebSocket.
var ErrNotWebSocket = errors.New("the client did not ask for a WebSocket")

// Options say whom Accept admits.
type Options struct {
	Origins Origins
	// Encrypted says that the connection is TLS.
	Encrypted bool
}

// Accept does the opening handshake, on any path. Reads of stream have to block
// until it returns. From then on they must not: where there is nothing to read,
// they return os.ErrDeadlineExceeded, and so does the result's Read.
func Accept(stream net.Conn, o Options) (*Conn, error) {
	c := &Conn{Conn: stream, transport: transport{Conn: stream}}
	limited := &io.LimitedReader{R: &c.transport, N: maxRequest}
	reply := &response{
		transport: &c.transport, header: http.Header{},
		buffers: bufio.NewReadWriter(bufio.NewReaderSize(limited, bufferSize), bufio.NewWriterSize(&c.transport, bufferSize)),
	}
	request, err := readRequest(reply.buffers.Reader)
	if limited.N == 0 {
		return nil, fmt.Errorf("%w: its HTTP request is longer than %d KiB", ErrNotWebSocket, maxRequest>>10)
	}
	if err != nil {
		return nil, err
	}
	limited.N = math.MaxInt64
	defer reply.buffers.Flush()
	if err := o.Origins.admit(request, o.Encrypted); err != nil {
		http.Error(reply, "This page's origin may not connect.", http.StatusForbidden)
		return nil, err
	}
	c.socket, err = websocket.Accept(reply, request, &websocket.AcceptOptions{
		Subprotocols:       []string{"mqtt", "mqttv3.1"},
		InsecureSkipVerify: true, // Origins has judged it, and more strictly
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotWebSocket, err)
	}
	c.socket.SetReadLimit(-1) // a message is never held whole, and the broker bounds packets
	return c, nil
}

func readRequest(from *bufio.Reader) (*http.Request, error) {
	// Bare MQTT or TLS may hold no line end, and would be waited for in vain.
	first, err := from.Peek(1)
	if err != nil {
		return nil, err
	}
	if first[0] < 'A' || first[0] > 'Z' {
		return nil, ErrNotWebSocket
	}
	request, err := http.ReadRequest(from)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("%w: %w", ErrNotWebSocket, err)
	}
	return request, err
}

// response is as much of an HTTP server as one upgrade needs.
type response struct {
	transport net.Conn
	buffers   *bufio.ReadWriter
	header    http.Header
}

func (r *response) Header() http.Header { return r.header }

func (r *response) WriteHeader(status int) {
	fmt.Fprintf(r.buffers, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
	_ = r.header.Write(r.buffers) // a broken connection shows on the next read
	_, _ = r.buffers.WriteString("\r\n")
}

func (r *response) Write(body []byte) (int, error) { return r.buffers.Write(body) }

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) { return r.transport, r.buffers, nil }
