package bridge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
)

// The mocks fail the test for whatever the service forbids.
func TestProfilesKeepWithinTheServicesLimits(t *testing.T) {
	t.Parallel()
	for profile, service := range map[cloud.Profile]mock.Service{cloud.AWSIoTCore: mock.AWSIoTCore, cloud.AzureEventGrid: mock.AzureEventGrid} {
		t.Run(string(profile), func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, Config{})
			f.put(
				message.Message{Topic: "gate/d/photo", Payload: make([]byte, service.Packet+1), QoS: 1},
				message.Message{Topic: "gate" + strings.Repeat("/x", service.Levels), QoS: 1},
				message.Message{Topic: "gate/" + strings.Repeat("x", 252), QoS: 1},
				message.Message{Topic: "gate/d/large", Payload: make([]byte, 70_000), Retain: true, QoS: 1},
			)
			for range 8 {
				f.put(message.Message{Topic: "gate/d/medium", Payload: make([]byte, 25_000), QoS: 1})
			}
			f.beats(service.Rate * 5 / 4)
			broker := service.Start(t)
			f.Reconfigure(configFor(t, Config{Profile: profile, Protocol: dial.MQTT311}, broker.Address))
			f.start().waitWarning(status.RateLimited, "batch")
			f.waitSetAside(3)
			equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(f.sent))
			equal(t, "connections", len(broker.Log().Conns), 1)
			equal(t, "a large message is retained", taken(broker, "gate/d/large")[0].Retain, service.RetainedBytes == 0)
			equal(t, "status is retained", taken(broker, statusTopic)[0].Retain, true)
		})
	}
}

func TestRationedRetainingLosesNoMessageAndKeepsTheLast(t *testing.T) {
	t.Parallel()
	f := newFixture(t, Config{})
	retain := func(from, to int) {
		for n := from; n < to; n++ {
			f.put(message.Message{Topic: fmt.Sprint("gate/d/state/", n/3%20), Payload: fmt.Append(nil, n), Retain: true, QoS: 1})
		}
	}
	retain(0, 60)
	broker := mock.AWSIoTCore.Start(t)
	f.Reconfigure(configFor(t, Config{Profile: cloud.AWSIoTCore}, broker.Address))
	f.start().waitDrained()
	backlog := taken(broker, "gate/#")
	equal(t, "retained of the backlog", len(slices.DeleteFunc(backlog, func(p mock.Publish) bool { return !p.Retain })), 20)
	retain(60, 66)
	retain(120, 123)
	f.waitDrained()
	all := taken(broker, "gate/#")
	equal(t, "arrivals", payloads(all), append(counting(66), "120", "121", "122"))
	equal(t, "the last is retained", all[len(all)-1].Retain, true)
	f.stop()
	equal(t, "the session expiry that was granted is logged", strings.Contains(f.output(), "session_expiry=1h0m0s"), true)
}

func TestBatchesKeepWithinTheBytesInFlight(t *testing.T) {
	t.Parallel()
	f, noise := newFixture(t, Config{}), rand.NewChaCha8([32]byte{})
	f.beats(5000) // these compress, and what follows does not
	for range 300 {
		m := message.Message{Topic: "gate/d/noise", Payload: make([]byte, 1000), QoS: 1}
		_, _ = noise.Read(m.Payload)
		f.put(m)
	}
	broker := mock.AzureEventGrid.Start(t)
	f.Reconfigure(configFor(t, Config{Profile: cloud.AzureEventGrid, Format: Batch, BatchDelay: time.Millisecond}, broker.Address))
	f.start().waitDrained()
	if batches := len(taken(broker, format.BatchTopic("gw"))); batches < 10 {
		t.Errorf("%d batches", batches)
	}
}
