package client

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// scripted returns the way to a broker that reads CONNECT, and leaves the rest to serve.
func scripted(t *testing.T, serve func(s *mqtt.Stream, version link.Version)) Options {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s := &mqtt.Stream{Conn: conn}
			if _, connect, err := s.ReadPacket(); err == nil {
				serve(s, link.Version(connect[6]))
			}
			conn.Close()
		}
	})
	t.Cleanup(func() { listener.Close(); serving.Wait() })
	address, _ := transport.ParseURL("mqtt://" + listener.Addr().String())
	return Options{URL: address, Options: link.Options{ClientID: "c"}}
}

func say(s *mqtt.Stream, header byte, body ...byte) {
	s.WritePacket(header, body)
	_ = s.Flush() // the client may have gone
}

// until reads up to a packet of this kind, and returns the kinds before it.
func until(s *mqtt.Stream, kind byte) (before []byte) {
	for header, _, err := s.ReadPacket(); err == nil && header != kind; header, _, err = s.ReadPacket() {
		before = append(before, header)
	}
	return before
}

func mustConnect(t *testing.T, o Options) *Client {
	t.Helper()
	c, err := Connect(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestAnOldBrokerGetsTheOldVersion(t *testing.T) {
	for _, polite := range []bool{true, false} {
		o := scripted(t, func(s *mqtt.Stream, version link.Version) {
			if version == link.V311 {
				say(s, mqtt.TypeConnack, 0, 0)
				until(s, mqtt.TypeDisconnect)
			} else if polite {
				say(s, mqtt.TypeConnack, 0, 1)
			}
		})
		mustConnect(t, o).Disconnect()
		o.Version = link.V5
		if _, err := Connect(t.Context(), o); err == nil {
			t.Error("it fell back from a version that was asked for")
		}
	}
}

func TestConfirmedStopsAtARefusal(t *testing.T) {
	c := mustConnect(t, scripted(t, func(s *mqtt.Stream, _ link.Version) {
		say(s, mqtt.TypeConnack, 0, 0, 0)
		var ids [4][]byte
		for i := range ids {
			header, body, _ := s.ReadPacket()
			m, _ := mqtt.DecodePublish(header, body, true, "")
			ids[i] = []byte{byte(m.ID >> 8), byte(m.ID)}
		}
		for _, ack := range [][]byte{ids[1], ids[0], ids[3], append(ids[2], byte(link.QuotaExceeded))} {
			say(s, mqtt.TypePuback, ack...)
		}
		until(s, mqtt.TypeDisconnect)
	}))
	for n := range 4 {
		if err := c.Send(t.Context(), message.Message{Topic: fmt.Sprint("t/", n+1), QoS: 1}); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.Finish(t.Context()); err == nil || !strings.Contains(err.Error(), "t/3: quota exceeded") || c.Confirmed() != 2 {
		t.Errorf("%d confirmed, and %v", c.Confirmed(), err)
	}
}

func TestADisconnectOverQoS0IsAnError(t *testing.T) {
	c := mustConnect(t, scripted(t, func(s *mqtt.Stream, _ link.Version) {
		say(s, mqtt.TypeConnack, 0, 0, 0)
		until(s, mqtt.TypePingreq)
		say(s, mqtt.TypeDisconnect, byte(link.NotAuthorized), 0)
	}))
	err := errors.Join(c.Send(t.Context(), message.Message{Topic: "t"}), c.Finish(t.Context()))
	if err == nil || !strings.Contains(err.Error(), "not authorized") {
		t.Errorf("got %v", err)
	}
}

// An acknowledgement that the goodbye overtook would bring its message again.
func TestAcknowledgementsLeaveBeforeTheGoodbye(t *testing.T) {
	acks := make(chan int, 1)
	o := scripted(t, func(s *mqtt.Stream, _ link.Version) {
		say(s, mqtt.TypeConnack, 0, 0)
		say(s, mqtt.TypePublish|2, 0, 1, 't', 0, 1)
		acks <- len(until(s, mqtt.TypeDisconnect))
	})
	o.Version = link.V311
	for range 50 {
		c := mustConnect(t, o)
		deliveries, err := c.Receive(t.Context())
		c.Ack(deliveries)
		if c.Disconnect(); err != nil || <-acks != 1 {
			t.Fatalf("the acknowledgement was left behind (%v)", err)
		}
	}
}
