package link

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/eclipse/paho.golang/packets"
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
	reader  *bufio.Reader
	heard   moment
	version Version
	limit   func() int
	// accepted takes a PUBACK or a PUBCOMP of success, in place of the library.
	accepted func(id uint16)

	left      int    // of the present packet
	stub      []byte // stands in for it
	greeted   bool
	publishes uint64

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
	for size := 2; len(header) == 0 || header[size-2]&0x80 != 0; size++ {
		if size > 5 {
			return ErrMalformed
		}
		var err error
		if header, err = in.reader.Peek(size); err != nil {
			return err
		}
	}
	remaining, _ := binary.Uvarint(header[1:])
	in.left = len(header) + int(remaining)
	switch kind := header[0] >> 4; {
	case !in.greeted:
		in.greeted = true
		return in.checkGreeting(kind)
	case (kind == packets.PUBACK || kind == packets.PUBCOMP) && len(header) == 2 && remaining >= 2:
		return in.takeAck()
	case kind == packets.PUBLISH:
		if in.publishes++; in.left > in.limit() {
			return in.cutDown(header[0], len(header))
		}
	case in.left > maxControlPacket:
		return fmt.Errorf("%w: a control packet of %d bytes", ErrMalformed, in.left)
	}
	return nil
}

// takeAck leaves a refusal, or one with properties, to the library.
func (in *inbound) takeAck() error {
	packet, err := in.reader.Peek(in.left)
	if err != nil || len(packet) > 6 || len(packet) > 4 && Code(packet[4]) >= Unspecified {
		return err
	}
	in.accepted(binary.BigEndian.Uint16(packet[2:]))
	in.left = 0
	_, err = in.reader.Discard(len(packet))
	return err
}

func (in *inbound) checkGreeting(kind byte) error {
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

func (in *inbound) cutDown(first byte, headerSize int) error {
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
	packet := make([]byte, headerSize+kept)
	if _, err := io.ReadFull(in.reader, packet); err != nil {
		return err
	}
	if _, err := in.reader.Discard(in.left - len(packet)); err != nil {
		return err
	}
	body := packet[headerSize:]
	if in.version == V5 {
		body = append(body, 0) // no properties
	}
	in.mu.Lock()
	in.oversize[in.publishes] = in.left
	in.mu.Unlock()
	in.left, in.stub = 0, append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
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
