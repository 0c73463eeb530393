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

// login is how a device gets in.
type login int

const (
	sharedKey login = iota
	ownKey
	sharedPassword
	webSocket // with that password
)

// kind is one make of device.
type kind struct {
	login                        login
	qos                          byte
	v5, persistent, will, retain bool
}

var kinds = []kind{
	{qos: 0, persistent: true}, // the reference client
	{qos: 1, login: ownKey},
	{qos: 1, login: ownKey, v5: true, persistent: true},
	{qos: 1, v5: true, will: true},
	{qos: 2, login: ownKey, will: true},
	{qos: 1, login: sharedPassword, retain: true},
	{qos: 1, login: webSocket, v5: true},
}

func kindOf(device int) kind { return kinds[device%len(kinds)] }

const (
	period       = time.Second
	longestVisit = 60 // heartbeats on one connection
	longestAway  = 3 * time.Second
)

// device is one that comes and goes.
type device struct {
	*rig.Device
	gateway     rig.Endpoint
	options     mqtt.Options
	random      *rand.Rand
	connections *atomic.Int64
}

func newDevice(s *site, sender *rig.Device, n int, seed uint64, kills bool, connections *atomic.Int64) *device {
	k, name := kindOf(n), sender.Beats.Device
	d := &device{
		Device: sender, connections: connections,
		options: mqtt.Options{V5: k.v5, Persistent: k.persistent, KeepAlive: 30, Window: 4},
		random:  rand.New(rand.NewPCG(seed+uint64(sender.Beats.Seq), uint64(n))),
	}
	switch k.login {
	case sharedKey:
		d.gateway = s.gateway.As(sharedIdentity)
	case ownKey:
		d.gateway = s.gateway.As(name)
	case sharedPassword:
		d.gateway = rig.Endpoint{Address: s.logins.Addr()}
		d.options.Username, d.options.Password = sharedUser, password
	case webSocket:
		d.gateway = rig.Endpoint{Address: s.webSocket.Addr(), WebSocket: true}
		d.options.Username, d.options.Password = sharedUser, password
	}
	if k.will {
		d.options.Will = &mqtt.Message{Topic: "gate/" + name + "/will", Payload: []byte("gone"), QoS: 1, Retain: true}
	}
	d.QoS, d.Retain = k.qos, k.retain
	if kills {
		d.QoS = max(d.QoS, 1)
	}
	return d
}

func (d *device) run(ctx context.Context) {
	for wake.After(ctx, time.Duration(d.random.Int64N(int64(longestAway)))) {
		// A failed visit comes of an injected fault. The ledger tells whether it did harm.
		_ = d.visit(ctx)
		d.Drop()
	}
}

func (d *device) visit(ctx context.Context) error {
	if err := d.Connect(d.gateway, d.options); err != nil {
		return err
	}
	d.connections.Add(1)
	if err := d.Subscribe("cmd/"+d.Beats.Device+"/#", 1); err != nil {
		return err
	}
	for beats := 1 + d.random.IntN(longestVisit); beats > 0 && wake.After(ctx, period); beats-- {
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
	crashes := d.random.IntN(2) == 0
	if crashes {
		return nil
	}
	if err := d.Drain(); err != nil {
		return err
	}
	return d.Disconnect()
}
