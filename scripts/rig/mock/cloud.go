package mock

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Service is a cloud broker's limits, as its vendor documents them. Zero is none.
type Service struct {
	Rate, Packet, Levels int
	InFlightBytes        int
	RetainedBytes        int
	RetainedGap          time.Duration // on one topic
	Subscriptions        int
	SessionExpiry        time.Duration
}

// The services.
var (
	AWSIoTCore     = Service{Rate: 100, Packet: 128 << 10, Levels: 8, RetainedGap: time.Second, Subscriptions: 50, SessionExpiry: time.Hour}
	AzureEventGrid = Service{Rate: 1000, Packet: 512 << 10, Levels: 15, InFlightBytes: 64 << 10, RetainedBytes: 64 << 10, Subscriptions: 50, SessionExpiry: time.Hour}
)

// Start returns a broker that fails the test for each breach of the limits. It
// states only its session expiry, and passes on only retained messages, to exact names.
// Rates count from its start, since a busy machine can only make arrivals later.
func (s Service) Start(t testing.TB, retained ...mqtt.Message) *Broker {
	started := time.Now()
	kept, times, publishes := map[string]mqtt.Message{}, map[string]int{}, 0
	for _, m := range retained {
		kept[m.Topic] = m
	}
	return Start(t, Script{
		Connack:  mqtt.Properties{}.WithNumber(mqtt.SessionExpiry, uint32(s.SessionExpiry/time.Second)),
		AckDelay: 5 * time.Millisecond,
		Publish: func(c *Conn, m mqtt.Message) Answer {
			breach := s.breach(c, m, publishes, times[m.Topic], time.Since(started))
			if breach != "" {
				t.Errorf("a publish on %.60s: %s", m.Topic, breach)
				return Close
			}
			publishes++
			if m.Retain {
				kept[m.Topic], times[m.Topic] = m, times[m.Topic]+1
			}
			return Accept
		},
		Subscribe: func(c *Conn, filter string) Answer {
			if c.subscriptions > s.Subscriptions {
				t.Errorf("more than %d subscriptions", s.Subscriptions)
				return Close
			}
			if m, ok := kept[filter]; ok {
				c.Deliver(mqtt.Message{Topic: m.Topic, Payload: m.Payload, ID: 1, Retain: true})
			}
			return Accept
		},
	})
}

func (s Service) breach(c *Conn, m mqtt.Message, before, retainedBefore int, elapsed time.Duration) string {
	switch {
	case len(m.Payload) > s.Packet, len(m.Topic) > 256, strings.Count(m.Topic, "/") >= s.Levels:
		return "it is too large, or its topic is"
	case float64(before) > 2+(elapsed.Seconds()+0.01)*float64(s.Rate):
		return fmt.Sprintf("it is number %d after %v", before+1, elapsed)
	case s.InFlightBytes > 0 && c.bytesInFlight > 0 && c.bytesInFlight+len(m.Payload) > s.InFlightBytes:
		return fmt.Sprintf("%d bytes are in flight", c.bytesInFlight+len(m.Payload))
	case m.Retain && s.RetainedBytes > 0 && len(m.Payload) > s.RetainedBytes:
		return "it is too large to retain"
	case m.Retain && elapsed < time.Duration(retainedBefore)*s.RetainedGap:
		return fmt.Sprintf("it is retained for time %d after %v", retainedBefore+1, elapsed)
	}
	return ""
}
