// Package wire reads and writes the server's side of MQTT 3.1, 3.1.1 and 5.
// It stands on mochi's codec, and adds the checks that the specifications ask
// for and mochi leaves out.
//
// Every error from this package holds a packets.Code; ReasonOf returns the
// reason code to answer with.
package wire

import (
	"errors"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// Version is a protocol level. It is zero until CONNECT has been read.
type Version = packet.Version

// The protocol levels.
const (
	V31  = packet.V31
	V311 = packet.V311
	V5   = packet.V5
)

// Frame is one whole packet, not yet decoded.
type Frame struct {
	Type, QoS   byte
	Retain, Dup bool
	Flagged     bool // it has reserved flags, as only MQTT 3.1 allows
	Body        []byte
}

// Split finds the packet at the start of data, and its size. The frame is only
// valid if that size is within data. The size is known from the fixed header;
// until that is whole, it is the least that it can be.
func Split(data []byte, v Version) (f Frame, size int, err error) {
	if len(data) < 2 {
		return f, 2, nil
	}
	first := data[0]
	if kind := first >> 4; v == V31 && kind != packets.Publish {
		// 3.1 has no reserved flags, and its clients set them in many ways.
		first = kind << 4
		if kind == packets.Pubrel || kind == packets.Subscribe || kind == packets.Unsubscribe {
			first |= 2
		}
	}
	var header packets.FixedHeader
	if err := header.Decode(first); err != nil {
		return f, 0, malformed(err.Error())
	}
	remaining, width, err := packet.ReadLength(data[1:], v)
	if err != nil {
		return f, 0, malformed(err.Error())
	}
	if width == 0 {
		return f, len(data) + 1, nil
	}
	size = 1 + width + remaining
	if size <= len(data) {
		f = Frame{Type: header.Type, QoS: header.Qos, Retain: header.Retain, Dup: header.Dup, Body: data[1+width : size : size]}
		f.Flagged = first != data[0]
	}
	return f, size, nil
}

// ReasonOf returns the MQTT 5 reason code for err.
func ReasonOf(err error) byte {
	if code, ok := errors.AsType[packets.Code](err); ok {
		return code.Code
	}
	return packets.ErrUnspecifiedError.Code
}

// Failed reports whether a reason code is a refusal.
func Failed(reason byte) bool { return reason >= packets.ErrUnspecifiedError.Code }

func malformed(why string) error {
	return packets.Code{Code: packets.ErrMalformedPacket.Code, Reason: "malformed packet: " + why}
}

// Violation returns a protocol error.
func Violation(why string) error {
	return packets.Code{Code: packets.ErrProtocolViolation.Code, Reason: "protocol violation: " + why}
}
