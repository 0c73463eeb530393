package edge

import (
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

var modelSeeds = flag.Int("seeds", 6, "how many seeds the model test runs")

// actor is a client that follows the protocol to the letter, one packet at a
// time, and so can be cut off between any two.
type actor struct {
	g       *gateway
	options mqtt.Options
	client  *mqtt.Client // nil while it is away
	qos     byte         // of its subscription

	sent     []byte // the QoS of each message
	unacked  []exchange
	unfreed  map[uint16]bool
	received []string
}

type exchange struct {
	number   int
	released bool
}

func (a *actor) connect() {
	a.client = a.g.connect(a.options).Client
	for _, e := range a.unacked {
		a.transmit(e, true)
	}
}

func (a *actor) publish(qos byte) {
	e := exchange{number: len(a.sent)}
	a.sent, a.unacked = append(a.sent, qos), append(a.unacked, e)
	a.transmit(e, false)
}

func (a *actor) transmit(e exchange, again bool) {
	id := binary.BigEndian.AppendUint16(nil, uint16(e.number+1))
	header, body := mqtt.TypePublish|a.sent[e.number]<<1, append(mqtt.AppendString(nil, "gate/x"), id...)
	if a.options.V5 {
		body = append(body, 0)
	}
	if again {
		header |= 0x08
	}
	if e.released {
		a.client.WritePacket(mqtt.TypePubrel, id)
	} else {
		a.client.WritePacket(header, fmt.Appendf(body, "%s %d", a.options.ClientID, e.number))
	}
	_ = a.client.Flush()
}

// step handles one packet, if one comes in time. Its answer leaves with the next
// write or wait, so a cut may lose it.
func (a *actor) step() bool {
	_ = a.client.Flush() // not under the short deadline, which a busy machine can miss
	a.client.Timeout = 2 * time.Millisecond
	header, body, err := a.client.ReadPacket()
	a.client.Timeout = testTimeout
	if err != nil {
		return false
	}
	if header&0xf0 == mqtt.TypePublish {
		m := must(mqtt.DecodePublish(header, body, a.options.V5, ""))
		if m.QoS == 1 || !a.unfreed[m.ID] {
			a.received = append(a.received, string(m.Payload))
		}
		a.unfreed[m.ID] = a.unfreed[m.ID] || m.QoS == 2
		a.client.Ack(m)
		return true
	}
	id := binary.BigEndian.Uint16(body)
	at := slices.IndexFunc(a.unacked, func(e exchange) bool { return e.number == int(id)-1 })
	switch {
	case header == mqtt.TypePubrel:
		delete(a.unfreed, id)
		a.client.WritePacket(mqtt.TypePubcomp, body[:2])
	case at < 0 || header != mqtt.TypePubcomp && len(body) > 2:
		a.g.t.Fatalf("%s got packet %#x: % x", a.options.ClientID, header, body)
	case header == mqtt.TypePubrec:
		a.unacked[at].released = true
		a.client.WritePacket(mqtt.TypePubrel, body[:2])
	default:
		a.unacked = slices.Delete(a.unacked, at, at+1)
	}
	return true
}

// checkModel holds what one receiver got against the model: every message of
// each publisher, first seen in order, and twice only below QoS 2.
func checkModel(t *testing.T, receiver string, qos byte, got []string, publishers []*actor) {
	for _, p := range publishers {
		next := 0
		for _, payload := range got {
			var name string
			var n int
			switch must(fmt.Sscan(payload, &name, &n)); {
			case name != p.options.ClientID:
			case n == next:
				next++
			case n > next:
				t.Fatalf("%s got %q before number %d", receiver, payload, next)
			case min(qos, p.sent[n]) == 2:
				t.Fatalf("%s got %q twice at QoS 2", receiver, payload)
			}
		}
		equal(t, receiver+"'s messages from "+p.options.ClientID, next, len(p.sent))
	}
}

func TestNoLossReorderingOrQoS2Duplicate(t *testing.T) {
	t.Parallel()
	seeds := *modelSeeds
	if testing.Short() {
		seeds = 1
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			runModel(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func runModel(t *testing.T, random *rand.Rand) {
	g := startGateway(t)
	var actors []*actor
	for i := range 4 {
		a := &actor{g: g, qos: byte(2 - i/3), unfreed: map[uint16]bool{}, options: mqtt.Options{ClientID: fmt.Sprint("c", i), Persistent: true}}
		if i%2 == 1 {
			a.options = lasting(a.options.ClientID, 3600)
			a.options.Properties = a.options.Properties.WithNumber(mqtt.ReceiveMaximum, 1+random.Uint32N(5))
		}
		a.connect()
		check(t, a.client.Subscribe("gate/#", a.qos))
		actors = append(actors, a)
	}
	for range 400 {
		a := actors[random.IntN(len(actors))]
		switch choice := random.IntN(100); {
		case a.client == nil, choice < 5: // a return, or a takeover
			a.connect()
		case choice < 10:
			a.client.Close()
			a.client = nil
		case choice < 12:
			_ = a.client.Disconnect()
			a.client = nil
		case choice < 15:
			[]func(){g.crash, g.crash, g.restart}[choice-12]()
			for _, a := range actors {
				if a.client != nil {
					a.client.Close()
				}
				a.client = nil
			}
		case choice < 45:
			a.publish(byte(1 + random.IntN(2)))
		default:
			for n := random.IntN(20); n > 0 && a.step(); n-- {
			}
		}
	}

	for _, a := range actors {
		a.connect()
	}
	eventually(t, "every exchange to end", func() bool {
		open := 0
		for _, a := range actors {
			for a.step() {
			}
			open += len(a.unacked)
		}
		g.sync()
		return open == 0 && g.Stats().Queued == 0
	})
	for _, a := range actors {
		checkModel(t, a.options.ClientID, a.qos, a.received, actors)
	}
	checkModel(t, "the upstream", 2, g.backlog(), actors)
	equal(t, "rows left in queues", g.rows(buffer.Queues), nil)
	equal(t, "rows of sessions and subscriptions", len(g.rows(buffer.Sessions)), 2*len(actors))
}
