package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	rig "github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func connectTo(t *testing.T, broker *mock.Broker, o Options) *Link {
	conn, err := net.Dial("tcp", broker.Address)
	if err != nil {
		t.Fatal(err)
	}
	l, err := Connect(t.Context(), conn, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return l
}

func eachVersion(t *testing.T, test func(*testing.T, Version)) {
	for _, version := range []Version{V311, V5} {
		t.Run(version.String(), func(t *testing.T) { test(t, version) })
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func TestOnlyRealAcknowledgementsAreReported(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{Publish: func(c *mock.Conn, m rig.Message) mock.Answer {
			c.Send(rig.TypePuback, []byte{0x77, 0x77}) // for nothing that was sent
			return map[string]mock.Answer{"ignore": mock.Ignore, "close": mock.Close}[m.Topic]
		}})
		l := connectTo(t, broker, Options{Version: version})
		ids := map[string]uint16{}
		for _, topic := range []string{"ignore", "accept", "close"} {
			ids[topic], _ = l.Publish(&message.Message{Topic: topic, QoS: 1})
		}
		<-l.Done()
		if acks := l.Acks(nil); len(acks) != 1 || acks[0] != (Ack{ID: ids["accept"]}) || !errors.Is(l.Err(), io.EOF) {
			t.Errorf("acks %v for %v, then %v", acks, ids, l.Err())
		}
		if _, err := l.Subscribe(t.Context(), 1, "a"); err == nil {
			t.Error("a dead link subscribed")
		}
	})
}

func TestPacketSizeIsExact(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{})
		l := connectTo(t, broker, Options{Version: version})
		properties := &message.Properties{
			UTF8: true, Expires: true, ContentType: "c", ResponseTopic: "r", CorrelationData: []byte("d"),
			User: []message.UserProperty{{Name: "n", Value: strings.Repeat("v", 200)}},
		}
		var want []int
		for _, size := range []int{0, 121, 122, 123, 16_378, 16_379, 100_000} {
			for _, p := range []*message.Properties{nil, properties} {
				m := message.Message{Topic: "a", Payload: make([]byte, size), QoS: byte(size % 2), Properties: p}
				want = append(want, l.PacketSize(&m))
				if _, err := l.Publish(&m); err != nil {
					t.Fatal(err)
				}
			}
		}
		eventually(t, "all arrive", func() bool { return len(broker.Log().Publishes) == len(want) })
		for i, p := range broker.Log().Publishes {
			if p.Size != want[i] {
				t.Errorf("packet %d has %d bytes, not %d", i, p.Size, want[i])
			}
		}
	})
}

func TestPublishIsWhatTheLibraryReads(t *testing.T) {
	every := &message.Properties{
		UTF8: true, Expires: true, Expiry: 70_000, ContentType: "c", ResponseTopic: "r", CorrelationData: []byte{0, 255},
		User: []message.UserProperty{{Name: "n", Value: strings.Repeat("v", 300)}, {Name: "n"}},
	}
	for _, want := range []message.Message{
		{Topic: "a", Payload: []byte{}},
		{Topic: "é/b", Payload: make([]byte, 20_000), QoS: 1, Retain: true, Properties: every},
		{Topic: "c", Payload: []byte("x"), QoS: 2, Properties: &message.Properties{Expires: true}},
	} {
		broker, received := mock.Start(t, mock.Script{}), make(chan message.Message, 1)
		connectTo(t, broker, Options{Version: V5, Receive: func(d Delivery) { received <- d.Message }})
		encoded, _ := packet.AppendPublish(nil, V5, &packet.Publish{Message: want, ID: 258}, MaxPacketSize)
		broker.Last().Raw(encoded)
		if got := <-received; !reflect.DeepEqual(got, want) {
			t.Errorf("got %.200s", fmt.Sprint(got.Topic, got.QoS, got.Retain, got.Properties))
		}
	}
}

func TestEveryFormOfPuback(t *testing.T) {
	broker := mock.Start(t, mock.Script{Publish: func(c *mock.Conn, m rig.Message) mock.Answer {
		c.Send(rig.TypePuback, append([]byte{byte(m.ID >> 8), byte(m.ID)}, m.Payload...))
		return mock.Ignore
	}})
	l := connectTo(t, broker, Options{Version: V5})
	for tail, refused := range map[string]bool{
		"": false, "\x00": false, "\x10": false, "\x10\x00": false, "\x00\x04\x1F\x00\x01x": false,
		"\x80": true, "\x87\x00": true, "\x97\x04\x1F\x00\x01x": true,
	} {
		id, _ := l.Publish(&message.Message{Topic: "a", Payload: []byte(tail), QoS: 1})
		<-l.Acked()
		if acks := l.Acks(nil); len(acks) != 1 || acks[0].ID != id || (acks[0].Refusal != nil) != refused {
			t.Errorf("%q: %v", tail, acks)
		}
	}
}

func TestQoS2PublishIsSettledByPubcomp(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		ours, theirs := net.Pipe()
		defer theirs.Close()
		go func() {
			stream := rig.Stream{Conn: theirs}
			for {
				header, body, err := stream.ReadPacket()
				switch {
				case err != nil:
					return
				case header == rig.TypeConnect:
					stream.WritePacket(rig.TypeConnack, make([]byte, version-2))
				case header == packets.PUBLISH<<4|4:
					stream.WritePacket(packets.PUBREC<<4, body[3:5])
				case header == packets.PUBREL<<4|2:
					stream.WritePacket(packets.PUBCOMP<<4, body[:2])
				}
				_ = stream.Flush()
			}
		}()
		l, err := Connect(t.Context(), ours, Options{Version: version})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		id, _ := l.Publish(&message.Message{Topic: "a", QoS: 2})
		<-l.Acked()
		if acks := l.Acks(nil); len(acks) != 1 || acks[0] != (Ack{ID: id}) {
			t.Errorf("acks %v for %d", acks, id)
		}
	})
}

// A pipe has no buffer, so this peer is a half-open link whose send buffer is full.
func TestPeerThatStopsReadingIsNoticed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		ours, theirs := net.Pipe()
		defer theirs.Close()
		go func() {
			stream := rig.Stream{Conn: theirs}
			_, _, _ = stream.ReadPacket()
			stream.WritePacket(rig.TypeConnack, make([]byte, version-2))
			_ = stream.Flush()
		}()
		l, err := Connect(t.Context(), ours, Options{Version: version, KeepAlive: 20 * time.Millisecond})
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		l.SetPingTimeout(20 * time.Millisecond)
		for range 100 {
			_, _ = l.Publish(&message.Message{Topic: "a", Payload: make([]byte, 10_000), QoS: 1})
		}
		if <-l.Done(); !errors.Is(l.Err(), ErrSilent) {
			t.Error(l.Err())
		}
	})
}

func TestServerKeepAliveReplacesOurs(t *testing.T) {
	broker := mock.Start(t, mock.Script{Connack: rig.Properties{}.WithNumber(rig.ServerKeepAlive, 1).WithText(rig.AuthMethod, "unasked")})
	connectTo(t, broker, Options{Version: V5, KeepAlive: time.Hour})
	eventually(t, "a ping", func() bool { return broker.Log().Pings > 0 })
}

func TestAnswerToAnEarlierPingDoesNotCountForALaterOne(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{Publish: func(*mock.Conn, rig.Message) mock.Answer { return mock.Hang }})
		l := connectTo(t, broker, Options{Version: version})
		l.Hold()
		before := l.Ping()
		if _, err := l.Publish(&message.Message{Topic: "a", QoS: 1}); err != nil {
			t.Fatal(err)
		}
		behind := l.Ping()
		l.Release()
		eventually(t, "the first ping is answered", before)
		if behind() {
			t.Error("a ping behind the stall counts as answered")
		}
	})
}

func TestBrokersDisconnectGivesItsReason(t *testing.T) {
	broker := mock.Start(t, mock.Script{})
	l := connectTo(t, broker, Options{Version: V5})
	broker.Last().Send(rig.TypeDisconnect, []byte{byte(TakenOver)})
	if <-l.Done(); l.Err().Error() != "session takeover (0x8E)" {
		t.Error(l.Err())
	}
}

func TestHugeControlPacketIsRefusedFromItsHeader(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{})
		l := connectTo(t, broker, Options{Version: version})
		broker.Last().Raw([]byte{rig.TypeSuback, 0xFF, 0xFF, 0xFF, 0x7F})
		if <-l.Done(); !errors.Is(l.Err(), ErrMalformed) {
			t.Error(l.Err())
		}
	})
}

func TestNoGoroutineOutlivesALink(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{})
		o := Options{Version: version, KeepAlive: time.Minute}
		connectTo(t, broker, o).Close()
		connectTo(t, broker, o).Disconnect(t.Context())
		connectTo(t, broker, o)
		broker.Last().Close()

		ours, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := Connect(ctx, ours, o); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
		eventually(t, "the goroutines end", func() bool {
			var stacks strings.Builder
			_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			return !strings.Contains(stacks.String(), "eclipse/paho") && !strings.Contains(stacks.String(), "link.(*")
		})
	})
}

// What passes the guard is small, and does not make the library's decoder panic.
func FuzzInbound(f *testing.F) {
	f.Add([]byte{0x32, 40, 0, 1, 'a', 0, 7, 41: 0})
	f.Add([]byte{0x40, 8, 0, 1, 0x87, 4, 0x1F, 0, 1, 'x', 0xE0, 1, 0x8E})
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 32
		in := newInbound(bytes.NewReader(append([]byte{0x20, 3, 0, 0, 0}, data...)), V5, func() int { return limit })
		in.accepted = func(uint16) {}
		for {
			packet, err := packets.ReadPacket(in)
			if err != nil {
				return
			}
			if publish, ok := packet.Content.(*packets.Publish); ok && (len(publish.Payload) > limit || in.nextOversize() > 0 && len(publish.Payload) > 0) {
				t.Fatalf("%d bytes of payload passed", len(publish.Payload))
			}
		}
	})
}

func TestAPasswordNeedsNoUser(t *testing.T) {
	eachVersion(t, func(t *testing.T, version Version) {
		broker := mock.Start(t, mock.Script{})
		connectTo(t, broker, Options{Version: version, ClientID: "c", Password: "token"})
		want := map[Version]string{V311: "\x00\x01c\x00\x00\x00\x05token", V5: "\x00\x01c\x00\x05token"}[version]
		if connect := broker.Last().Connect; !bytes.HasSuffix(connect, []byte(want)) || connect[7]&0x40 == 0 {
			t.Errorf("CONNECT is %q", connect)
		}
	})
}
