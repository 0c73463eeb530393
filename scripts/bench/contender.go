package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// All devices share one identity. That is Mosquitto's best case, as it searches
// its keys one by one.
const (
	identity = "fleet"
	suite    = 0x00A8 // TLS_PSK_WITH_AES_128_GCM_SHA256
)

// contender is a broker with its settings.
type contender struct {
	name    string
	program string // of a Mosquitto
	config  string // what it changes in tunedMosquitto
}

const widestWindow = 65535

var (
	pulsegate = contender{name: "pulsegate"}

	mosquitto20     = contender{name: "mosquitto-2.0.20", program: rig.Mosquitto20}
	mosquittoDebian = contender{name: "mosquitto-debian", program: rig.MosquittoDebian}
	mosquittoSaving = mosquitto20.with("saving", "autosave_interval 1\nautosave_on_changes true")
	// Nagle's algorithm merges its small writes, which helps it under floods.
	mosquittoNagle = mosquitto20.with("nagle", "set_tcp_nodelay false")
)

func (c contender) isMosquitto() bool { return c.program != "" }

func (c contender) with(suffix, config string) contender {
	c.name, c.config = c.name+"-"+suffix, config
	return c
}

func (c contender) withWidestWindow() contender {
	return c.with("wide", fmt.Sprint("max_inflight_messages ", widestWindow))
}

// tunedMosquitto keeps heartbeats through an outage, and fills a long link.
// It logs no connections and checks no topics.
const tunedMosquitto = `persistence true
autosave_interval 5
max_queued_messages 0
queue_qos0_messages true
upgrade_outgoing_qos true
max_inflight_messages 1000
set_tcp_nodelay true
connection_messages false
%s

listener %s 127.0.0.1
psk_hint bench
psk_file %s
use_identity_as_username true

connection cloud
address %s
topic gate/# out 1
keepalive_interval 60
restart_timeout 1
`

// broker is a running contender.
type broker struct {
	*rig.Process
	devices   rig.Endpoint
	mosquitto *rig.Mosquitto // nil for Pulsegate
	gateway   *rig.Gateway   // nil for Mosquitto
}

// stopSaving spares the untimed drain a save of the whole backlog for each message.
func (b broker) stopSaving() {
	b.mosquitto.Options.Config = strings.Replace(b.mosquitto.Options.Config, mosquittoSaving.config, "autosave_on_changes false", 1)
	b.mosquitto.Reload()
}

// confinement says whether Pulsegate keeps each client to its own topics.
type confinement bool

const ownTopics, anyTopic confinement = true, false

func (t *trial) startBroker(upstream rig.Port, confined confinement) broker {
	var b broker
	var plain, secure rig.Port
	var on machine
	if t.row.smallBox {
		on = smallBox(t)
	}
	if t.contender.isMosquitto() {
		secure = rig.FreePort(t)
		keys := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "keys"), rig.KeyFile(identity))
		m := rig.NewMosquitto(t, rig.MosquittoOptions{
			Program: t.contender.program, Env: on.env, Wrapper: on.wrapper,
			Config: fmt.Sprintf(tunedMosquitto, t.contender.config, secure, keys, upstream.Addr()),
		})
		m.Dir = cmp.Or(t.stateDir, m.Dir)
		m.Start()
		b.Process, b.mosquitto, plain = m.Process, m, m.Port
	} else {
		options := rig.GatewayOptions{Upstream: []string{upstream.URL()}, Shared: []string{identity}, Env: on.env, Wrapper: on.wrapper}
		options.StateDir = t.stateDir
		if t.row.format != "" {
			options.UpstreamConfig = fmt.Sprintf("format = %q", t.row.format)
		}
		if !confined {
			options.PSKConfig = `access = "all"`
		}
		g := rig.StartGateway(t, options)
		b.Process, b.gateway, plain, secure = g.Process, g, g.Plain, g.PSK
		if !confined {
			plain = g.Open
		}
	}
	b.devices = rig.Endpoint{Address: plain.Addr()}
	if t.row.secure {
		b.devices = rig.Endpoint{Address: secure.Addr(), Identity: identity, Suite: suite}
	}
	return b
}

// startLinked returns a broker whose uplink to a new sink is up.
func (t *trial) startLinked(confined confinement, note func(mqtt.Message)) broker {
	upstream := newSink(t, note)
	upstream.open()
	b := t.startBroker(upstream.port, confined)
	rig.Eventually(t, "the uplink", upstream.connected.Load)
	return b
}

// startBridged returns a broker whose uplink to a real Mosquitto is up. That one
// acknowledges as it pleases, which costs its client more than a sink's bursts do.
func (t *trial) startBridged(note func(mqtt.Message)) broker {
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
	rig.Follow(t, upstream.Endpoint(), "gate/#", note)
	b := t.startBroker(upstream.Port, ownTopics)
	rig.Eventually(t, "the uplink", func() bool { return strings.Count(upstream.Output(), " connected from ") > 1 })
	return b
}
