package message_test

import (
	"reflect"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message"
)

var samples = []message.Message{
	{},
	{Topic: "gate/a/heartbeat", Payload: []byte{0, 1}, QoS: 2, Retain: true},
	{Topic: "t", Properties: &message.Properties{Expires: true}},
	{Topic: "t", QoS: 1, Properties: &message.Properties{
		UTF8: true, Expires: true, Expiry: 1<<32 - 1, ContentType: "a/b", ResponseTopic: "r", CorrelationData: []byte("c"),
		User: []message.UserProperty{{Name: "k", Value: "2"}, {Name: "k", Value: "1"}, {}},
	}},
}

func TestMessageComesBackWholeOrNotAtAll(t *testing.T) {
	for _, want := range samples {
		stored := message.Append(nil, &want)
		got, rest, err := message.Decode(append(stored, 'x'))
		if !reflect.DeepEqual(got, want) || string(rest) != "x" || err != nil {
			t.Errorf("got %+v, %q, %v; want %+v", got, rest, err, want)
		}
		if head := message.Peek(stored); string(head.Topic) != want.Topic || string(head.Payload) != string(want.Payload) || head.QoS != want.QoS || head.Retain != want.Retain {
			t.Errorf("Peek = %+v; want %+v", head, want)
		}
		for n := range stored {
			if _, _, err := message.Decode(stored[:n]); err == nil {
				t.Errorf("%d bytes of %+v were accepted", n, want)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, m := range samples {
		f.Add(message.Append(nil, &m))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		m, _, err := message.Decode(stored)
		if err != nil {
			return
		}
		if again, _, err := message.Decode(message.Append(nil, &m)); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%+v became %+v, %v", m, again, err)
		}
	})
}
