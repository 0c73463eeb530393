package main

import (
	"bytes"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// fanOut counts deliveries on a topic that does not go upstream.
type fanOut struct {
	qos      byte
	messages int
}

const (
	subscribers = 100
	fanOutTopic = "local/readings"
	// The publisher keeps at most two strides ahead of the slowest subscriber, as
	// a broker may drop what a subscriber lags.
	stride = 250
)

func (f fanOut) run(t *trial) {
	b := t.startLinked(anyTopic, func(mqtt.Message) {})
	beats := mqtt.NewHeartbeats(t.flags.Seed, 0)
	payloads := make([][]byte, f.messages)
	for i := range payloads {
		payloads[i] = bytes.Clone(beats.Next(0).Payload)
	}
	publisher := b.devices.Connect(t, mqtt.Options{ClientID: "publisher", Window: stride})
	audience := rig.NewFleet(t, t.flags.Seed, subscribers, 0)
	audience.Connect(b.devices, mqtt.Options{})
	audience.Each(func(d *rig.Device) error { return d.Subscribe(fanOutTopic, f.qos) })

	c := t.timed(b, func() {
		group, ctx := errgroup.WithContext(context.Background())
		var strides []chan struct{}
		for _, d := range audience.Devices {
			done := make(chan struct{}, f.messages/stride)
			strides = append(strides, done)
			group.Go(func() error { return receiveAll(d.Client, payloads, done) })
		}
		group.Go(func() error { return f.publishAll(ctx, publisher, payloads, strides) })
		rig.Check(t, group.Wait())
	})
	t.throughput(c, f.messages*subscribers)
}

func (f fanOut) publishAll(ctx context.Context, c *mqtt.Client, payloads [][]byte, strides []chan struct{}) error {
	for i, payload := range payloads {
		if i >= 2*stride && i%stride == 0 {
			if err := c.Flush(); err != nil {
				return err
			}
			for _, done := range strides {
				select {
				case <-done:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
		}
		if err := c.Send(mqtt.Message{Topic: fanOutTopic, Payload: payload, QoS: f.qos}); err != nil {
			return err
		}
	}
	return c.Drain()
}

func receiveAll(c *mqtt.Client, payloads [][]byte, strideDone chan<- struct{}) error {
	for i, want := range payloads {
		m, err := c.Next()
		if err != nil {
			return fmt.Errorf("wait for message %d: %w", i, err)
		}
		if !bytes.Equal(m.Payload, want) {
			return fmt.Errorf("got %s in place of %s", m.Payload, want)
		}
		if (i+1)%stride == 0 {
			strideDone <- struct{}{}
		}
	}
	return c.Flush()
}
