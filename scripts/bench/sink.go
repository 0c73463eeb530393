package main

import (
	"fmt"
	"net"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// sink is an upstream that acknowledges at once and only takes note. A real
// broker in its place would be the busiest process on the machine.
type sink struct {
	t         rig.T
	port      rig.Port
	note      func(mqtt.Message)
	connected atomic.Bool
}

// newSink returns a sink that refuses connections until it is opened.
func newSink(t rig.T, note func(mqtt.Message)) *sink {
	return &sink{t: t, port: rig.FreePort(t), note: note}
}

func (s *sink) open() {
	listener, err := net.Listen("tcp", s.port.Addr())
	rig.Check(s.t, err)
	s.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
}

func (s *sink) serve(conn net.Conn) {
	defer conn.Close()
	link := &sinkLink{sink: s, Stream: mqtt.Stream{Conn: conn}}
	for {
		header, body, err := link.ReadPacket()
		if err != nil {
			return
		}
		if err := link.answer(header, body); err != nil {
			s.t.Errorf("sink: %v", err)
			return
		}
	}
}

type sinkLink struct {
	*sink
	mqtt.Stream
	v5 bool
}

func (l *sinkLink) answer(header byte, body []byte) error {
	switch {
	case header&0xF0 == mqtt.TypePublish:
		m, err := mqtt.DecodePublish(header, body, l.v5, "")
		if err != nil {
			return err
		}
		l.note(m)
		if m.QoS > 0 {
			l.WritePacket(mqtt.TypePuback, []byte{byte(m.ID >> 8), byte(m.ID)})
		}
	case header == mqtt.TypeConnect:
		const versionAt = len("..MQTT")
		l.v5 = body[versionAt] == 5
		l.reply(mqtt.TypeConnack, []byte{0, 0})
		l.connected.Store(true)
	case header == mqtt.TypeSubscribe: // each bridge here has one filter at most
		l.reply(mqtt.TypeSuback, body[:2:2], 1)
	case header == mqtt.TypeUnsubscribe && !l.v5: // how Mosquitto starts an outward topic
		l.reply(mqtt.TypeUnsuback, body[:2])
	case header == mqtt.TypePingreq:
		l.WritePacket(mqtt.TypePingresp, nil)
	case header != mqtt.TypeDisconnect:
		return fmt.Errorf("unexpected packet %#02x", header)
	}
	return nil
}

func (l *sinkLink) reply(header byte, start []byte, codes ...byte) {
	if l.v5 {
		start = append(start, 0) // no properties
	}
	l.WritePacket(header, append(start, codes...))
}
