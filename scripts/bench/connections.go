package main

import (
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	idleDevices = 10_000
	// Pulsegate may put off a write for this long, and that work has to count.
	deferredWork = 2 * time.Second
)

// connections is a fleet coming back after a power cut.
func connections(t *trial) {
	fleet := rig.NewFleet(t, t.flags.Seed, idleDevices, 0)
	b := t.startLinked(ownTopics, fleet.Note)
	before := b.RSS()
	c := t.timed(b, func() {
		fleet.Connect(b.devices, mqtt.Options{KeepAlive: 60})
		t.awaitDeferredWork()
	})
	t.figures[handshakes] = idleDevices / c.cpu.Seconds()

	fleet.Burst(1)
	fleet.WaitArrived()
	time.Sleep(deferredWork)
	t.figures[memoryPerConnection] = float64(b.RSS()-before) / 1024 / idleDevices
	t.figures[resident] = float64(b.RSS()) / 1e6
	fleet.Each((*rig.Device).Ping) // none was dropped to save memory
}

// reconnect is devices that sleep between heartbeats. The cost of the close counts too.
func reconnect(t *trial) {
	const each = 50
	fleet := rig.NewFleet(t, t.flags.Seed, usualDevices, 0)
	b := t.startLinked(ownTopics, fleet.Note)
	c := t.timed(b, func() {
		fleet.Each(func(d *rig.Device) error {
			for range each {
				if err := d.Connect(b.devices, mqtt.Options{KeepAlive: 60}); err != nil {
					return err
				}
				if err := d.Disconnect(); err != nil {
					return err
				}
			}
			return nil
		})
		t.awaitDeferredWork()
	})
	t.figures[handshakes] = usualDevices * each / c.cpu.Seconds()
}

func (t *trial) awaitDeferredWork() {
	if !t.contender.isMosquitto() {
		time.Sleep(deferredWork)
	}
}

func idle(t *trial) {
	const startUp, watched = 6 * time.Second, 5 * time.Second // a new uplink repeats its status once
	b := t.startLinked(ownTopics, func(mqtt.Message) {})
	time.Sleep(startUp)
	before := b.Wakeups()
	t.timed(b, func() { time.Sleep(watched) })
	t.figures[wakeups] = float64(b.Wakeups()-before) / watched.Seconds()
	t.figures[anonymous] = float64(b.AnonymousRSS()) / 1e6
	t.figures[resident] = float64(b.RSS()) / 1e6
}
