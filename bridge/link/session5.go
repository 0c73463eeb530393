package link

import (
	"context"
	"io"

	"github.com/eclipse/paho.golang/packets"
	paholog "github.com/eclipse/paho.golang/paho/log"
	"github.com/eclipse/paho.golang/paho/session"
)

// session5 takes the place of paho.golang's session store, which copies every
// message in order to resend it. It only hands out identifiers and routes answers.
type session5 struct {
	link *Link

	// Guarded by link.mu.
	last     uint16
	requests map[uint16]chan packets.ControlPacket // nil once the link is lost
}

// claim takes an identifier for a request with this answer channel.
func (s *session5) claim(answer chan packets.ControlPacket) (uint16, error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.requests == nil {
		return 0, session.ErrNoConnection
	}
	for range requestIDs {
		s.last = s.last%requestIDs + 1
		if s.requests[s.last] == nil {
			s.requests[s.last] = answer
			return s.last, nil
		}
	}
	return 0, session.ErrPacketIdentifiersExhausted
}

func (s *session5) AddToSession(_ context.Context, request session.Packet) (<-chan packets.ControlPacket, error) {
	answer := make(chan packets.ControlPacket, 1)
	id, err := s.claim(answer)
	request.SetIdentifier(id)
	return answer, err
}

func (s *session5) PacketReceived(packet *packets.ControlPacket, publishes chan<- *packets.Publish) error {
	switch p := packet.Content.(type) {
	case *packets.Puback:
		s.acknowledge(p.PacketID, p.ReasonCode, p.Properties)
	case *packets.Pubcomp:
		s.acknowledge(p.PacketID, p.ReasonCode, p.Properties)
	case *packets.Pubrec:
		if Code(p.ReasonCode) >= Unspecified {
			s.acknowledge(p.PacketID, p.ReasonCode, p.Properties)
		} else {
			s.link.wire.answer(packets.PUBREL<<4|2, p.PacketID)
		}
	case *packets.Pubrel:
		s.link.wire.answer(packets.PUBCOMP<<4, p.PacketID)
	case *packets.Publish:
		publishes <- p
	default:
		s.link.mu.Lock()
		defer s.link.mu.Unlock()
		if answer := s.requests[packet.PacketID()]; answer != nil {
			delete(s.requests, packet.PacketID())
			answer <- *packet
		}
	}
	return nil
}

func (s *session5) acknowledge(id uint16, code byte, properties *packets.Properties) {
	ack := Ack{ID: id}
	if Code(code) >= Unspecified {
		ack.Refusal = &Refusal{Code: Code(code), Reason: properties.ReasonString}
	}
	s.link.acknowledge(ack)
}

func (s *session5) ConnectionLost(disconnect *packets.Disconnect) error {
	if disconnect != nil {
		s.link.fail(&Refusal{Code: Code(disconnect.ReasonCode), Reason: disconnect.Properties.ReasonString})
	}
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	for _, answer := range s.requests {
		close(answer)
	}
	s.requests = nil
	return nil
}

func (*session5) Ack(*packets.Publish) error                                         { return nil } // Delivery.Ack does it
func (*session5) ConAckReceived(io.Writer, *packets.Connect, *packets.Connack) error { return nil }
func (*session5) PacketNotSent(uint16, <-chan packets.ControlPacket)                 {}
func (*session5) Close() error                                                       { return nil }
func (*session5) SetErrorLogger(paholog.Logger)                                      {}
func (*session5) SetDebugLogger(paholog.Logger)                                      {}
