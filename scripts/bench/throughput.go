package main

import (
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const usualDevices = 100

// ingest has every device publish at QoS 1 as fast as it is acknowledged.
type ingest struct {
	window, each int
	uplink       bool // up throughout, and the time runs until all has arrived
}

func (in ingest) run(t *trial) {
	fleet := rig.NewFleet(t, t.flags.Seed, usualDevices, 1)
	messages := usualDevices * in.each
	if in.uplink {
		b := t.startBridged(fleet.Note)
		fleet.Connect(b.devices, mqtt.Options{Window: in.window})
		c := t.timed(b, func() {
			fleet.Burst(in.each)
			t.awaitAll(fleet)
		})
		c.wall = fleet.Totals().Latest.Sub(c.began)
		t.throughput(c, messages)
		return
	}

	upstream := newSink(t, fleet.Note)
	b := t.startBroker(upstream.port, ownTopics)
	fleet.Connect(b.devices, mqtt.Options{Window: in.window})
	c := t.timed(b, func() { fleet.Burst(in.each) })
	t.throughput(c, messages)
	t.figures[diskBytes] = float64(c.written) / float64(messages)
	if t.contender == mosquittoSaving {
		b.stopSaving()
	}
	upstream.open()
	t.awaitAll(fleet)
}

// drain fills the buffer during an outage. The time runs from the first heartbeat
// at a real broker's subscriber to the last, plus the round trip that the first
// window took. How soon a broker redials is left out.
type drain struct {
	each           int
	upstreamWindow int // toward Pulsegate; Mosquitto always gets the widest
}

func (d drain) run(t *trial) {
	const rtt = 200 * time.Millisecond
	messages := usualDevices * d.each
	if t.contender.isMosquitto() {
		d.upstreamWindow = widestWindow
	}
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{Config: fmt.Sprint("max_inflight_messages ", d.upstreamWindow)})
	fleet := rig.NewFleet(t, t.flags.Seed, usualDevices, 1)
	first := make(chan time.Time, 1)
	rig.Follow(t, upstream.Endpoint(), "#", unpacking(t, func(m mqtt.Message) {
		fleet.Note(m)
		if len(first) == 0 && fleet.Totals().Arrived > 0 {
			first <- time.Now()
		}
	}))
	link := rig.NewProxy(t, upstream.Port.Addr())
	link.SetRTT(rtt)
	link.Cut()
	b := t.startBroker(link.Port, ownTopics)
	fleet.Connect(b.devices, mqtt.Options{Window: 16})
	fleet.Burst(d.each)

	link.Restore()
	rig.Eventually(t, "the uplink", func() bool { return link.Accepted.Load() > 0 })
	c := t.timed(b, func() { t.awaitAll(fleet) })
	c.wall = fleet.Totals().Latest.Sub(<-first) + rtt
	t.throughput(c, messages)
	t.figures[uplinkBytes] = float64(link.Sent.Load()) / float64(messages)
}

// awaitAll checks a backlog's arrival. Mosquitto 2.0.11 reorders a deep one, and
// keeps its figures all the same.
func (t *trial) awaitAll(fleet *rig.Fleet) {
	if !t.contender.isMosquitto() {
		fleet.WaitArrived()
	} else if reordered := fleet.WaitComplete().Reordered; reordered > 0 {
		t.Logf("%s: %s reordered %d messages", t.row.name, t.contender.name, reordered)
	}
}

// unpacking passes note each message of a batch, and any other message as it is.
func unpacking(t rig.T, note func(mqtt.Message)) func(mqtt.Message) {
	batchTopic := format.BatchTopic("gw")
	return func(m mqtt.Message) {
		if m.Topic != batchTopic {
			note(m)
			return
		}
		_, items, err := format.ParseBatch(m.Payload)
		if err != nil {
			t.Errorf("read a batch: %v", err)
		}
		for _, item := range items {
			note(mqtt.Message{Topic: item.Topic, Payload: item.Payload})
		}
	}
}
