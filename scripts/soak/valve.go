package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	valveName  = "valve"
	commandGap = 200 * time.Millisecond
)

// valve is a device that is sent numbered commands from the upstream.
type valve struct {
	t       rig.T
	gateway rig.Endpoint
	cloud   *mqtt.Client
	topic   string // upstream

	sent, obeyed, repeated atomic.Int64
}

// startValve returns once a command would reach it.
func startValve(s *site) *valve {
	v := &valve{
		t: s.t, gateway: s.gateway.As(valveName), topic: "pulsegate/" + s.gateway.Options.ID + "/cmd/" + valveName + "/open",
		cloud: s.upstream.Endpoint().Connect(s.t, mqtt.Options{ClientID: "cloud"}),
	}
	client := v.gateway.Connect(s.t, v.options())
	rig.Check(s.t, client.Subscribe("cmd/"+valveName+"/#", 1))
	rig.Check(s.t, client.Disconnect())
	ctx, stop := context.WithCancel(context.Background())
	s.t.Cleanup(stop)
	go func() {
		for wake.After(ctx, commandGap) {
			v.listen()
		}
	}()
	return v
}

func (v *valve) options() mqtt.Options {
	return mqtt.Options{ClientID: valveName, Persistent: true, Timeout: time.Hour}
}

// listen takes commands for as long as one connection lasts.
func (v *valve) listen() {
	client, err := v.gateway.TryConnect(v.options())
	if err != nil {
		return // the gateway is down
	}
	defer client.Close()
	for m, err := client.Next(); err == nil; m, err = client.Next() {
		n, _ := strconv.ParseInt(string(m.Payload), 10, 64)
		switch due := v.obeyed.Load() + 1; {
		case n < due:
			v.repeated.Add(1)
		case n > due:
			v.t.Errorf("command %d came while %d was due", n, due)
			fallthrough
		default:
			v.obeyed.Store(n)
		}
	}
}

// command sends commands until ctx ends.
func (v *valve) command(ctx context.Context) {
	for wake.After(ctx, commandGap) {
		number := strconv.AppendInt(nil, v.sent.Add(1), 10)
		rig.Check(v.t, v.cloud.Publish(mqtt.Message{Topic: v.topic, Payload: number, QoS: 1}))
	}
}

func (v *valve) waitObeyed() {
	rig.Eventually(v.t, "the last command to arrive", func() bool { return v.obeyed.Load() == v.sent.Load() })
}
