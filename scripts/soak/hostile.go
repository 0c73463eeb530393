package main

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/hostile"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const hostileName = "greedy"

// hostileDevice does one greedy thing after another, beside the fleet.
type hostileDevice struct {
	gateway *rig.Gateway
	device  hostile.Device
	acts    int
}

func newHostileDevice(g *rig.Gateway, seed uint64) *hostileDevice {
	return &hostileDevice{gateway: g, device: hostile.Device{Name: hostileName, Dial: g.As(hostileName).Dial, Random: rand.New(rand.NewPCG(seed, 1)), Percent: 10}}
}

// run rests in the second and the last quarter of a life. Those are compared, so
// what shows there is what it has left behind.
func (h *hostileDevice) run(ctx context.Context, life time.Duration) {
	for began := time.Now(); wake.After(ctx, time.Second); {
		if quarter := time.Since(began) / (life / 4); quarter != 0 && quarter != 2 {
			continue
		}
		hostile.Acts[h.acts%len(hostile.Acts)].Do(&h.device)
		h.device.Close()
		h.acts++
		h.gateway.Try("devices", "forget", hostileName) // which fails while the gateway is down
	}
}

// checkEvent fails the soak if anybody but the hostile device is held back, or loses a message.
func checkEvent(t rig.T, m mqtt.Message) {
	var event report.Event[report.Time]
	err := json.Unmarshal(m.Payload, &event)
	if err != nil || (event.Type == report.Dropped || event.Type == report.Limited) && event.Device != hostileName {
		t.Errorf("the gateway reported %s", m.Payload)
	}
}
