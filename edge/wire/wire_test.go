package wire

import (
	"reflect"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// What each bad packet is answered with is tested on a live broker, in package edge.

func decode(d *Decoder, v Version, f Frame) (err error) {
	switch f.Type {
	case packets.Connect:
		_, err = d.Connect(f)
	case packets.Publish:
		err = d.Publish(v, f, &Publish{})
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		_, _, err = d.Ack(v, f)
	case packets.Subscribe:
		_, _, err = d.Subscribe(v, f)
	case packets.Unsubscribe:
		_, _, err = d.Unsubscribe(v, f)
	case packets.Disconnect:
		_, err = d.Disconnect(v, f)
	}
	return err
}

// FuzzDecode feeds every decoder as the broker calls it. A PUBLISH that is
// accepted must also come back the same from the encoder.
func FuzzDecode(f *testing.F) {
	for _, cases := range packets.TPacketData {
		for _, c := range cases {
			f.Add(c.RawBytes)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var d Decoder
		for _, v := range []Version{V31, V311, V5} {
			frame, size, err := Split(data, v)
			if err != nil || size > len(data) {
				continue
			}
			if err := decode(&d, v, frame); err != nil {
				if !Failed(ReasonOf(err)) {
					t.Fatalf("%v has no failing reason code", err)
				}
			} else if frame.Type == packets.Publish {
				var p Publish
				_ = d.Publish(v, frame, &p)
				roundTrip(t, v, p)
			}
		}
	})
}

func roundTrip(t *testing.T, v Version, want Publish) {
	if want.Properties != nil && reflect.DeepEqual(*want.Properties, message.Properties{}) {
		want.Properties = nil // they all had their default
	}
	encoded, _ := packet.AppendPublish(nil, v, &want, packet.MaxSize)
	frame, size, err := Split(encoded, v)
	var got Publish
	if err == nil {
		err = new(Decoder).Publish(v, frame, &got)
	}
	if err != nil || size != len(encoded) || !reflect.DeepEqual(got, want) {
		t.Fatalf("%.200v came back as %.200v (%v)", want, got, err)
	}
	if _, fits := packet.AppendPublish(nil, v, &want, size-1); fits {
		t.Fatalf("%d bytes fit in one less", size)
	}
	if _, fits := packet.AppendPublish(nil, v, &want, size); !fits {
		t.Fatalf("%d bytes do not fit in as many", size)
	}
}

func TestPublishAroundEachLengthBoundary(t *testing.T) {
	for _, boundary := range []int{128, 16384} {
		for size := boundary - 30; size < boundary+2; size++ {
			text := strings.Repeat("x", size)
			roundTrip(t, V311, Publish{Message: message.Message{Topic: "t", Payload: []byte(text)}})
			roundTrip(t, V5, Publish{ID: 1, Alias: 2, Message: message.Message{
				Payload: []byte{}, QoS: 2, Retain: true,
				Properties: &message.Properties{Expires: true, ContentType: text, CorrelationData: []byte{}},
			}})
		}
	}
}
