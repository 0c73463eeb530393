package wire

import "github.com/mochi-mqtt/server/v2/packets"

// Scanner counts the packets that begin in a stream, and keeps none of it.
type Scanner struct {
	Pings                        int
	Unacknowledged, Acknowledged int // publishes at QoS 0, and at QoS 1 and 2

	inLength  bool
	shift     uint8
	remaining int // of the present packet
}

// Scan takes the stream's next bytes.
func (s *Scanner) Scan(data []byte) {
	for len(data) > 0 {
		first, used := data[0], 1
		switch {
		case s.inLength:
			s.remaining |= int(first&0x7f) << s.shift
			s.shift += 7
			s.inLength = first >= 0x80 && s.shift < 28
		case s.remaining > 0:
			used = min(s.remaining, len(data))
			s.remaining -= used
		default:
			s.inLength, s.shift = true, 0
			s.count(first)
		}
		data = data[used:]
	}
}

func (s *Scanner) count(first byte) {
	const qosBits = 0b110
	switch kind := first >> 4; {
	case kind == packets.Pingreq:
		s.Pings++
	case kind == packets.Publish && first&qosBits == 0:
		s.Unacknowledged++
	case kind == packets.Publish:
		s.Acknowledged++
	}
}
