package bridge

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// The mocks state nothing in CONNACK, and close on whatever the service forbids.
func TestProfilesKeepWithinTheServicesLimits(t *testing.T) {
	t.Parallel()
	for profile, service := range map[Profile]struct {
		rate, bytes, levels int
		retain              bool
	}{AWSIoTCore: {100, 128 << 10, 8, true}, AzureEventGrid: {1000, 512 << 10, 15, false}} {
		t.Run(string(profile), func(t *testing.T) {
			t.Parallel()
			broker := mock.Start(t, mock.Script{
				Connect: func(c *mock.Conn) mock.Answer { return when(c.WillRetain && !service.retain, mock.Close) },
				Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
					return when(len(m.Payload) > service.bytes || len(m.Topic) > 256 || strings.Count(m.Topic, "/") >= service.levels || m.Retain && !service.retain, mock.Close)
				},
			})
			f := newFixture(t, Config{Profile: profile, Protocol: dial.MQTT311}, broker.Address)
			f.put(
				message.Message{Topic: beatTopic, Payload: []byte(strings.Repeat("x", service.bytes+1)), QoS: 1},
				message.Message{Topic: "gate" + strings.Repeat("/x", service.levels), QoS: 1},
				message.Message{Topic: "gate/" + strings.Repeat("x", 252), QoS: 1},
				message.Message{Topic: "gate/d/state", Retain: true, QoS: 1},
			)
			f.beats(service.rate * 5 / 4)
			started := time.Now()
			f.start().waitWarning(status.RateLimited, "batch")
			f.waitSetAside(3)
			equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(f.sent))
			equal(t, "dead letters, connections", []int{len(f.deadLetters()), len(broker.Log().Conns)}, []int{3, 1})
			// Counted from the start, since a busy machine can only make arrivals later.
			for i, p := range broker.Log().Publishes {
				if allowed := 2 + p.At.Sub(started).Seconds()*float64(service.rate) + float64(service.rate)/100; float64(i) > allowed {
					t.Fatalf("publish %d came after only %v", i, p.At.Sub(started))
				}
			}
		})
	}
}
