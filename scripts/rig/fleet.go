package rig

import (
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Device is a simulated device that numbers its heartbeats.
type Device struct {
	*mqtt.Client // nil until it connects
	Beats        *mqtt.Heartbeats
	QoS          byte
	Retain       bool
	resumedAt    int // the first heartbeat of this connection
}

// Connect joins a broker under the device's name.
func (d *Device) Connect(e Endpoint, o mqtt.Options) (err error) {
	o.ClientID, d.resumedAt = d.Beats.Device, d.Beats.Seq
	d.Client, err = e.TryConnect(o)
	return err
}

// Beat sends the next heartbeat at once, and does not wait for its acknowledgement.
func (d *Device) Beat() error {
	if err := d.sendNext(); err != nil {
		return err
	}
	return d.Flush()
}

func (d *Device) sendNext() error {
	m := d.Beats.Next(d.QoS)
	m.Retain = d.Retain
	return d.Send(m)
}

// Burst sends n heartbeats as fast as the window allows, and waits until the
// broker has taken them.
func (d *Device) Burst(n int) error {
	for range n {
		if err := d.sendNext(); err != nil {
			return err
		}
	}
	if d.QoS == 0 {
		return d.Ping()
	}
	return d.Drain()
}

// Drop closes the connection. Above QoS 0 the device will go on from its first
// unacknowledged heartbeat, so that a gap upstream is always the broker's fault.
func (d *Device) Drop() {
	if d.Client == nil {
		return
	}
	_ = d.Close() // it may have ended already
	if d.QoS > 0 {
		d.Beats.Seq = d.resumedAt + d.Acked()
	}
	d.Client = nil
}

// Fleet is a set of devices, with the ledger that checks their heartbeats.
type Fleet struct {
	Devices []*Device
	*Ledger
	t T
}

// NewFleet returns n devices that have yet to connect.
func NewFleet(t T, seed uint64, n int, qos byte) *Fleet {
	f := &Fleet{Ledger: newLedger(seed, n), t: t}
	for i := range n {
		f.Devices = append(f.Devices, &Device{Beats: mqtt.NewHeartbeats(seed, i), QoS: qos})
	}
	t.Cleanup(f.Drop)
	return f
}

// Each has every device do something that has to succeed, a hundred at a time.
func (f *Fleet) Each(do func(*Device) error) {
	f.t.Helper()
	const workers = 100 // Mosquitto's listen backlog
	var group errgroup.Group
	for worker := range workers {
		group.Go(func() error {
			for i := worker; i < len(f.Devices); i += workers {
				if err := do(f.Devices[i]); err != nil {
					return fmt.Errorf("%s: %w", f.Devices[i].Beats.Device, err)
				}
			}
			return nil
		})
	}
	Check(f.t, group.Wait())
}

// Connect connects every device.
func (f *Fleet) Connect(e Endpoint, o mqtt.Options) {
	f.t.Helper()
	f.Each(func(d *Device) error { return d.Connect(e, o) })
}

// Burst has every device send n heartbeats.
func (f *Fleet) Burst(n int) {
	f.t.Helper()
	f.Each(func(d *Device) error { return d.Burst(n) })
}

// Drop closes every connection.
func (f *Fleet) Drop() {
	for _, d := range f.Devices {
		d.Drop()
	}
}

// WaitArrived waits until the ledger has every heartbeat that was sent. It ends
// the test if any was lost, altered or reordered.
func (f *Fleet) WaitArrived() {
	f.t.Helper()
	if totals := f.WaitComplete(); totals.Reordered > 0 {
		f.t.Fatalf("heartbeats were reordered: %+v", totals)
	}
}

// WaitComplete is WaitArrived for any order. It waits while there is progress.
func (f *Fleet) WaitComplete() Totals {
	f.t.Helper()
	for _, d := range f.Devices {
		for before := f.Totals(); !Poll(Patience, func() bool { return f.complete(d.Beats) }); before = f.Totals() {
			if f.Totals().Arrived == before.Arrived {
				f.t.Fatalf("not all %d heartbeats of %s arrived: %+v", d.Beats.Seq, d.Beats.Device, before)
			}
		}
	}
	totals := f.Totals()
	if totals.Altered > 0 {
		f.t.Fatalf("heartbeats were altered: %+v", totals)
	}
	return totals
}
