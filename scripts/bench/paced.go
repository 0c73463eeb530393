package main

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// heartbeats is a large fleet's steady state.
func heartbeats(t *trial) {
	const devices, seconds = 5000, 3
	fleet := rig.NewFleet(t, t.flags.Seed, devices, 0)
	b := t.startLinked(ownTopics, fleet.Note)
	fleet.Connect(b.devices, mqtt.Options{KeepAlive: 60})
	warmUp := 1
	if !t.contender.isMosquitto() {
		warmUp = 5 // it learns and stores each new device's period, once
	}
	pace(t, fleet, devices, warmUp, (*rig.Device).Beat)
	c := t.timed(b, func() {
		pace(t, fleet, devices, seconds, (*rig.Device).Beat)
		fleet.WaitArrived()
	})
	t.perMessage(c, devices*seconds)
	t.figures[diskBytes] = float64(c.written) / (devices * seconds)
}

// steady is a busy site: 1,000 messages a second, half of them at QoS 1.
func steady(t *trial) {
	const devices, perSecond, seconds = 50, 1000, 4
	fleet := rig.NewFleet(t, t.flags.Seed, devices, 0)
	for i, d := range fleet.Devices {
		d.QoS = byte(i % 2)
	}
	b := t.startBridged(fleet.Note)
	// A device that waited for each acknowledgement would hold up the pace of the rest.
	fleet.Connect(b.devices, mqtt.Options{KeepAlive: 60, Window: 32})
	pace(t, fleet, perSecond, 2, (*rig.Device).Beat)
	c := t.timed(b, func() {
		pace(t, fleet, perSecond, seconds, (*rig.Device).Beat)
		fleet.WaitArrived()
	})
	t.perMessage(c, perSecond*seconds)
	t.figures[diskBytes] = float64(c.written) / (perSecond * seconds)
}

// latency times each message from before the device's write to the sink's read.
func latency(t *trial) {
	const perSecond, seconds = 1000, 3
	type heartbeat struct {
		topic string
		seq   int
	}
	var mu sync.Mutex
	var delays []time.Duration
	sent := map[heartbeat]time.Time{}

	fleet := rig.NewFleet(t, t.flags.Seed, usualDevices, 0)
	for i, d := range fleet.Devices {
		d.QoS = byte(i % 2)
	}
	b := t.startLinked(ownTopics, func(m mqtt.Message) {
		seq, _ := mqtt.HeartbeatSeq(m.Payload)
		mu.Lock()
		if at, timed := sent[heartbeat{m.Topic, seq}]; timed {
			delays = append(delays, time.Since(at))
		}
		mu.Unlock()
		fleet.Note(m)
	})
	fleet.Connect(b.devices, mqtt.Options{KeepAlive: 60})
	fleet.Burst(1)
	fleet.WaitArrived()

	c := t.timed(b, func() {
		pace(t, fleet, perSecond, seconds, func(d *rig.Device) error {
			mu.Lock()
			sent[heartbeat{d.Beats.Topic, d.Beats.Seq}] = time.Now()
			mu.Unlock()
			return d.Beat()
		})
		fleet.WaitArrived()
	})
	t.perMessage(c, perSecond*seconds)
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(delays)
	t.figures[latencyP50] = delays[len(delays)/2].Seconds() * 1000
	t.figures[latencyP99] = delays[len(delays)*99/100].Seconds() * 1000
}

// pace takes the devices in turn, evenly. Go's timers tick in whole milliseconds,
// which would make bursts that favour a broker that batches; a timerfd does not.
func pace(t rig.T, fleet *rig.Fleet, perSecond, seconds int, beat func(*rig.Device) error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	rig.Check(t, err)
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	gap := time.Second / time.Duration(perSecond)
	interval := unix.NsecToTimespec(int64(gap))
	began := time.Now()
	rig.Check(t, unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: interval, Interval: interval}, nil))

	var ticks [8]byte
	for i := range perSecond * seconds {
		for time.Since(began) < time.Duration(i)*gap {
			_, err := timer.Read(ticks[:])
			rig.Check(t, err)
		}
		rig.Check(t, beat(fleet.Devices[i%len(fleet.Devices)]))
	}
}
