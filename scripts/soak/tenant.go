package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/hostile"
)

const hostileName = "tenant"

// misbehave plays a hostile device beside the fleet, and returns how many acts it did.
// It is forgotten after each, or its share would fill once and nothing would change.
func misbehave(ctx context.Context, g *rig.Gateway, seed uint64) (acts int) {
	tenant := &hostile.Device{Name: hostileName, Dial: g.As(hostileName).Dial, Random: rand.New(rand.NewPCG(seed, 1)), Percent: 10}
	for ; wake.After(ctx, time.Second); acts++ {
		hostile.Acts[tenant.Random.IntN(len(hostile.Acts))].Do(tenant)
		tenant.Close()
		g.Try("devices", "forget", hostileName) // which fails while the gateway is down
	}
	return acts
}
