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

const tenantName = "tenant"

// tenant plays a hostile device beside the fleet.
type tenant struct {
	gateway *rig.Gateway
	device  hostile.Device
	acts    int
}

func newTenant(g *rig.Gateway, seed uint64) *tenant {
	return &tenant{gateway: g, device: hostile.Device{Name: tenantName, Dial: g.As(tenantName).Dial, Random: rand.New(rand.NewPCG(seed, 1)), Percent: 10}}
}

// run rests in the second and the last quarter of a life. Those are compared, so
// what shows there is what it has left behind.
func (t *tenant) run(ctx context.Context, life time.Duration) {
	for began := time.Now(); wake.After(ctx, time.Second); {
		if quarter := time.Since(began) / (life / 4); quarter != 0 && quarter != 2 {
			continue
		}
		hostile.Acts[t.acts%len(hostile.Acts)].Do(&t.device)
		t.device.Close()
		t.acts++
		t.gateway.Try("devices", "forget", tenantName) // which fails while the gateway is down
	}
}

// checkEvent fails the soak if anybody but the tenant is held back, or loses a message.
func checkEvent(t rig.T, m mqtt.Message) {
	var event report.Event[report.Time]
	err := json.Unmarshal(m.Payload, &event)
	if err != nil || (event.Type == report.Dropped || event.Type == report.Limited) && event.Device != tenantName {
		t.Errorf("the gateway reported %s", m.Payload)
	}
}
