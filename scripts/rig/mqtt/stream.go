package mqtt

import (
	"encoding/binary"
	"net"
	"time"
)

const (
	minReadBuffer = 256 // small, as a benchmark holds ten thousand idle clients
	maxReadAhead  = 256 << 10
	flushAt       = 32 << 10
)

// Stream reads and writes whole packets, and knows nothing of their meaning.
// It serves for clients and brokers that misbehave on purpose.
type Stream struct {
	Conn net.Conn
	// Timeout bounds each read and write of Conn. Zero leaves its deadlines alone.
	Timeout time.Duration

	out    []byte
	buffer []byte
	unread []byte // within buffer
	filled bool   // the last read used all the room it had
}

// WritePacket queues a packet, which leaves at the next Flush or wait for input.
func (s *Stream) WritePacket(header byte, body []byte) { s.out = AppendPacket(s.out, header, body) }

// Flush sends what is queued, in one write.
func (s *Stream) Flush() error {
	if len(s.out) == 0 {
		return nil
	}
	if s.Timeout > 0 {
		_ = s.Conn.SetWriteDeadline(time.Now().Add(s.Timeout)) // Write reports a closed connection
	}
	_, err := s.Conn.Write(s.out)
	s.out = s.out[:0]
	return err
}

// ReadPacket returns the next packet, whose body is valid until the next call.
// It flushes before it waits. After a timeout it can be called again.
func (s *Stream) ReadPacket() (header byte, body []byte, err error) {
	for {
		start, end, err := s.frame()
		if err != nil {
			return 0, nil, err
		}
		if end <= len(s.unread) {
			header, body, s.unread = s.unread[0], s.unread[start:end:end], s.unread[end:]
			return header, body, nil
		}
		// What the peer said before it closed says more than the failed write.
		flushErr := s.Flush()
		if err := s.fill(end); err != nil {
			if flushErr != nil {
				return 0, nil, flushErr
			}
			return 0, nil, err
		}
	}
}

// frame locates the next packet's body. The end is past the unread bytes while
// the packet is incomplete.
func (s *Stream) frame() (start, end int, err error) {
	if len(s.unread) < 2 {
		return 0, 2, nil
	}
	length, size := binary.Uvarint(s.unread[1:min(5, len(s.unread))])
	switch {
	case size > 0:
		return 1 + size, 1 + size + int(length), nil
	case len(s.unread) >= 5:
		return 0, 0, ErrMalformed
	}
	return 0, len(s.unread) + 1, nil
}

func (s *Stream) fill(need int) error {
	size := max(len(s.buffer), need, minReadBuffer)
	if s.filled && size < maxReadAhead {
		size *= 4
	}
	if size > len(s.buffer) {
		s.buffer = make([]byte, size)
	}
	kept := copy(s.buffer, s.unread)
	if s.Timeout > 0 {
		_ = s.Conn.SetReadDeadline(time.Now().Add(s.Timeout)) // Read reports a closed connection
	}
	n, err := s.Conn.Read(s.buffer[kept:])
	s.unread, s.filled = s.buffer[:kept+n], kept+n == len(s.buffer)
	if n > 0 {
		return nil
	}
	return err
}
