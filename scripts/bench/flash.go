package main

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// The bytes that reach the block device for each heartbeat, and how status's estimate of them compares.
var (
	flashUp       = figure{"flash B/msg, up", lower}
	flashRetained = figure{"flash B/msg, retained", lower}
	flashDown     = figure{"flash B/msg, down", lower}
	estimateError = figure{"worst estimate error %", lower}
	slowestAck    = figure{"ms slowest ack", lower}
)

// flashRow is an ordinary day on ext4. Its three cases run side by side, each on a loop device of its own.
func flashRow() row {
	return row{
		name: "flash", title: "QoS 1 from 50 devices, 10 a second, on ext4: uplink up (50 ms), the same retained, and uplink down",
		secure: true, atOnce: true, load: flash, contenders: []contender{pulsegate, mosquitto20},
		targets: []target{
			{figure: flashUp, limit: 60}, {figure: flashRetained, limit: 1000}, {figure: flashDown, limit: 1000},
			{figure: estimateError, limit: 25}, {figure: slowestAck, limit: 1000},
		},
	}
}

func flash(t *trial) {
	var mu sync.Mutex
	var cases sync.WaitGroup
	for _, f := range []figure{flashUp, flashRetained, flashDown} {
		cases.Go(func() {
			one := &trial{flags: t.flags, row: t.row, contender: t.contender, figures: map[figure]float64{}}
			passed := rig.Scope(func(scope rig.T) { one.T = scope; flashCase(one, f) })
			if !passed {
				t.Errorf("%s: the run failed", f.unit)
			}
			mu.Lock()
			defer mu.Unlock()
			for f, value := range one.figures {
				t.figures[f] = max(t.figures[f], value)
			}
		})
	}
	cases.Wait()
}

func flashCase(t *trial, f figure) {
	// The measured time takes in all that Pulsegate does now and then: emptying its tail, and saving its roster.
	const devices, period, warmUp, measured = 50, 5 * time.Second, 30 * time.Second, 5 * time.Minute
	volume := rig.NewExt4(t, rig.TempDir(t), 512<<20)
	t.stateDir = filepath.Join(volume.Dir, "state")
	rig.Check(t, os.Mkdir(t.stateDir, 0o700))
	fleet := rig.NewFleet(t, t.flags.Seed, devices, 1)
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
	rig.Follow(t, upstream.Endpoint(), "gate/#", fleet.Note)
	link := rig.NewProxy(t, upstream.Port.Addr())
	link.SetRTT(50 * time.Millisecond)
	if f == flashDown {
		link.Cut()
	}
	b := t.startBroker(link.Port, ownTopics)
	fleet.Connect(b.devices, mqtt.Options{KeepAlive: 60})

	began, random := time.Now(), rand.New(rand.NewPCG(t.flags.Seed, 0))
	slowest := make([]time.Duration, devices)
	var load sync.WaitGroup
	for i, d := range fleet.Devices {
		phase := time.Duration(random.Int64N(int64(period)))
		load.Go(func() {
			for at := phase; at < warmUp+measured; at += period {
				time.Sleep(time.Until(began.Add(at)))
				m, sent := d.Beats.Next(1), time.Now()
				m.Retain = f == flashRetained
				if err := d.Publish(m); err != nil {
					t.Errorf("%s: %v", d.Beats.Device, err)
					return
				}
				slowest[i] = max(slowest[i], time.Since(sent))
			}
		})
	}
	time.Sleep(warmUp)
	before := volume.BytesWritten()
	time.Sleep(measured)
	written := float64(volume.BytesWritten() - before)
	load.Wait()

	t.figures[f] = written / float64(devices*measured/period)
	t.figures[slowestAck] = slices.Max(slowest).Seconds() * 1000
	// With the uplink up there is next to nothing to estimate.
	if b.gateway != nil && f != flashUp {
		ratio := float64(b.gateway.Status().Buffer.BytesWrittenPerDay) / (written * float64(24*time.Hour/measured))
		t.figures[estimateError] = 100 * max(ratio-1, 1-ratio)
	}
	link.Restore()
	fleet.WaitArrived()
}
