package main

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// habit is one make of device.
type habit struct {
	qos                    byte
	ownKey, v5, persistent bool
	will                   bool
}

var habits = []habit{
	{qos: 0, persistent: true}, // the reference client
	{qos: 1, ownKey: true},
	{qos: 1, ownKey: true, v5: true, persistent: true},
	{qos: 1, v5: true, will: true},
	{qos: 2, ownKey: true, will: true},
}

func habitOf(device int) habit { return habits[device%len(habits)] }

const (
	period       = time.Second
	longestVisit = 60 // heartbeats on one connection
	longestAway  = 3 * time.Second
)

// actor plays a device that comes and goes.
type actor struct {
	device      *rig.Device
	gateway     rig.Endpoint
	options     mqtt.Options
	random      *rand.Rand
	connections *atomic.Int64
}

func newActor(g *rig.Gateway, d *rig.Device, n int, seed uint64, kills bool, connections *atomic.Int64) *actor {
	h := habitOf(n)
	a := &actor{
		device: d, gateway: g.As(sharedIdentity), connections: connections,
		options: mqtt.Options{V5: h.v5, Persistent: h.persistent, KeepAlive: 30, Window: 4},
		random:  rand.New(rand.NewPCG(seed+uint64(d.Beats.Seq), uint64(n))),
	}
	if h.ownKey {
		a.gateway = g.As(d.Beats.Device)
	}
	if h.will {
		a.options.Will = &mqtt.Message{Topic: "gate/" + d.Beats.Device + "/will", Payload: []byte("gone"), QoS: 1, Retain: true}
	}
	if d.QoS = h.qos; kills {
		d.QoS = max(d.QoS, 1)
	}
	return a
}

func (a *actor) run(ctx context.Context) {
	for wake.After(ctx, time.Duration(a.random.Int64N(int64(longestAway)))) {
		// A failed visit is the storm's doing. The ledger tells whether it did harm.
		_ = a.visit(ctx)
		a.device.Drop()
	}
}

func (a *actor) visit(ctx context.Context) error {
	d := a.device
	if err := d.Connect(a.gateway, a.options); err != nil {
		return err
	}
	a.connections.Add(1)
	if err := d.Subscribe("cmd/"+d.Beats.Device+"/#", 1); err != nil {
		return err
	}
	for beats := 1 + a.random.IntN(longestVisit); beats > 0 && wake.After(ctx, period); beats-- {
		if err := d.Beat(); err != nil {
			return err
		}
	}
	if d.QoS == 0 {
		// Without this, a takeover could overtake the last heartbeat.
		if err := d.Ping(); err != nil {
			return err
		}
	}
	if crashes := a.random.IntN(2) == 0; crashes {
		return nil
	}
	if err := d.Drain(); err != nil {
		return err
	}
	return d.Disconnect()
}
