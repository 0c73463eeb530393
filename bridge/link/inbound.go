package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/eclipse/paho.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// Room for a CONNACK or a SUBACK with long strings, however low MaxIncoming is.
const maxControlPacket = 256 << 10

// ErrMalformed means that the peer does not speak this version of MQTT.
var ErrMalformed = errors.New("the server's answer is not MQTT")

// inbound frames what the broker sends before a library sees it. Both allocate
// whatever a header claims, or end the connection; and a message that ends the
// connection waits in the session to end the next one. So an oversize message is
// cut down to its topic and identifier, and can be acknowledged like any other.
type inbound struct {
	reader      *bufio.Reader
	heard       atomicTime
	pingAnswers atomic.Uint64
	version     Version
	limit       func() int
	// accepted takes a PUBACK or a PUBCOMP of success, in place of the library.
	accepted func(id uint16)

	left       int    // of the present packet
	stub       []byte // stands in for it
	gotConnack bool
	publishes  uint64

	mu        sync.Mutex
	err       error
	oversize  map[uint64]int // by a publish's place in the stream
	delivered uint64
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func newInbound(conn io.Reader, version Version, limit func() int) *inbound {
	in := &inbound{version: version, limit: limit, oversize: map[uint64]int{}}
	in.reader = bufio.NewReaderSize(readerFunc(func(p []byte) (int, error) {
		n, err := conn.Read(p)
		if n > 0 {
			in.heard.set()
		}
		return n, err
	}), 16<<10)
	return in
}

func (in *inbound) Read(p []byte) (n int, err error) {
	for err == nil && in.left == 0 && len(in.stub) == 0 {
		err = in.begin()
	}
	switch {
	case err != nil:
	case len(in.stub) > 0:
		n = copy(p, in.stub)
		in.stub = in.stub[n:]
	default:
		n, err = in.reader.Read(p[:min(len(p), in.left)])
		in.left -= n
	}
	if errors.Is(err, net.ErrClosed) {
		err = ErrClosed // on net.ErrClosed, paho.mqtt.golang leaves its goroutines running
	}
	if err != nil {
		in.mu.Lock()
		in.err = err
		in.mu.Unlock()
	}
	return n, err
}

// begin looks at the next packet's fixed header.
func (in *inbound) begin() error {
	var header []byte
	var remaining int
	for width := 0; width == 0; {
		var err error
		header, err = in.reader.Peek(max(2, len(header)+1))
		if err != nil {
			return err
		}
		// Read by the older rule: a length that is longer than needed does no harm here.
		remaining, width, err = packet.ReadLength(header[1:], V311)
		if err != nil {
			return ErrMalformed
		}
	}
	in.left = len(header) + remaining
	switch kind := header[0] >> 4; {
	case !in.gotConnack:
		in.gotConnack = true
		return in.checkConnack(kind)
	case (kind == packets.PUBACK || kind == packets.PUBCOMP) && len(header) == 2 && remaining >= 2:
		return in.takeAck()
	case kind == packets.PINGRESP && remaining == 0:
		in.pingAnswers.Add(1)
	case kind == packets.PUBLISH:
		in.publishes++
		if in.left > in.limit() {
			return in.truncate(header[0], len(header))
		}
	case in.left > maxControlPacket:
		return fmt.Errorf("%w: a control packet of %d bytes", ErrMalformed, in.left)
	}
	return nil
}

// takeAck leaves a refusal, or one with properties, to the library.
func (in *inbound) takeAck() error {
	head, err := in.reader.Peek(in.left)
	if err != nil || len(head) > 6 || len(head) > 4 && Code(head[4]) >= Unspecified {
		return err
	}
	in.accepted(binary.BigEndian.Uint16(head[2:]))
	in.left = 0
	_, err = in.reader.Discard(len(head))
	return err
}

func (in *inbound) checkConnack(kind byte) error {
	if kind != packets.CONNACK || in.left > maxControlPacket {
		return ErrMalformed
	}
	if in.version != V5 || in.left != 4 {
		return nil
	}
	// An older broker refuses MQTT 5 in its own dialect, which paho.golang cannot read.
	connack, err := in.reader.Peek(4)
	if err != nil {
		return err
	}
	if connack[3] == 0 {
		return oldRefusal(1) // it did not even notice
	}
	return oldRefusal(connack[3])
}

func (in *inbound) truncate(first byte, headerSize int) error {
	start, err := in.reader.Peek(headerSize + 2)
	if err != nil {
		return err
	}
	kept := 2 + int(binary.BigEndian.Uint16(start[headerSize:]))
	if first&0x06 != 0 {
		kept += 2 // the packet identifier
	}
	if headerSize+kept > in.left {
		return ErrMalformed
	}
	head := make([]byte, headerSize+kept)
	if _, err := io.ReadFull(in.reader, head); err != nil {
		return err
	}
	if _, err := in.reader.Discard(in.left - len(head)); err != nil {
		return err
	}
	body := head[headerSize:]
	if in.version == V5 {
		body = append(body, 0) // no properties
	}
	in.mu.Lock()
	in.oversize[in.publishes] = in.left
	in.mu.Unlock()
	in.left, in.stub = 0, append(packet.AppendLength([]byte{first}, len(body)), body...)
	return nil
}

// nextOversize is called once for each publish, in order.
func (in *inbound) nextOversize() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivered++
	size := in.oversize[in.delivered]
	delete(in.oversize, in.delivered)
	return size
}

func (in *inbound) failure() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.err
}
