package bridge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Each seed is a mix of format, protocol, window, lanes, expiry, messages that
// are never taken, spent quotas and broken connections.
func FuzzEveryMessageArrivesExpiresOrIsTrulyDead(f *testing.F) {
	for seed := range uint64(12) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		t.Parallel()
		random, fate := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
		routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/+/alarm", Priority: true}, {Direction: route.Up, Filter: "gate/#"}, {Direction: route.Down, Filter: "cmd/#"}})
		must(t, err)
		config := Config{
			Routes: routes, Format: []Format{Raw, Envelope, Batch}[seed%3], Protocol: []dial.Protocol{dial.MQTT5, dial.MQTT311}[seed/3%2],
			Limits: cloud.Limits{InFlight: []int{1, 7, 0}[random.IntN(3)]}, BatchDelay: time.Millisecond, MaxBackoff: 3 * time.Millisecond,
		}
		refusal, quota := mock.Close, mock.Accept
		if config.Protocol == dial.MQTT5 {
			refusal, quota = []mock.Answer{mock.Close, 0x95, 0x80}[random.IntN(3)], 0x97
		}
		broker := mock.Start(t, mock.Script{Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
			if len(m.Payload) > 3000 {
				return refusal
			}
			return map[int]mock.Answer{0: mock.Close, 1: quota, 2: quota}[fate.IntN(60)]
		}})
		g := newFixture(t, config, broker.Address)
		g.env.timing.aside = aside.Timing{Retry: time.Millisecond, ClosingRetry: time.Millisecond}
		g.env.timing.firstOmission, g.env.timing.resendGap = time.Millisecond, 100*time.Microsecond

		var due, dead []string
		newest := map[string]string{}
		noise := make([]byte, 4000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for round := range 4 {
			var messages []message.Message
			for i := range 50 {
				name := fmt.Sprintf("%020d", 50*round+i)
				m := message.Message{Topic: []string{"gate/d/alarm", beatTopic, "gate/e/heartbeat"}[(i+round)%3], Payload: []byte(name), QoS: 1, Retain: true}
				switch luck := random.IntN(40); {
				case luck == 0 && i < 40: // the last ones overtake them
					m.Payload, dead = append(m.Payload, noise...), append(dead, name)
				case luck < 4 && round == 0:
					m.Properties = &message.Properties{Expires: true, Expiry: 1}
				default:
					due, newest[m.Topic] = append(due, name), name
				}
				messages = append(messages, m)
			}
			g.put(messages...)
			if round == 0 {
				g.source.Skip(time.Minute)
				g.start()
			}
		}
		eventually(t, "only the truly dead are left", func() bool {
			return g.store.Stats().Messages == 0 && slices.Equal(slices.Sorted(slices.Values(g.deadLetters())), dead)
		})
		arrived := unpacked(t, config.Format, broker)
		equal(t, "arrivals", slices.Compact(slices.Sorted(slices.Values(arrived))), due)
		if config.Format == Raw {
			retained := map[string]string{}
			for _, p := range taken(broker, "gate/#") {
				if p.Retain {
					retained[p.Topic] = string(p.Payload)
				}
			}
			equal(t, "retained upstream", retained, newest)
		}
		equal(t, "expired", g.store.Stats().Dropped, int64(200-len(due)-len(dead)))
	})
}
