package main

import (
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// site is a plan, built:
//
//	devices ── switch ──lan── gateway ──wan── Mosquitto
type site struct {
	options
	plan
	t      rig.T
	random *rand.Rand

	fleet    *rig.Host
	hub      *rig.Switch
	lan, wan *rig.NIC
	gateway  *rig.Gateway
	upstream *rig.Recorder
	devices  []*device
	troubled time.Time
}

func newSite(t rig.T, o options, p plan) *site {
	name := fnv.New64a()
	name.Write([]byte(p.name))
	s := &site{options: o, plan: p, t: t, random: rand.New(rand.NewPCG(o.seed, name.Sum64()))}
	box, cloud := rig.NewHost(t), rig.NewHost(t)
	s.fleet, s.hub = rig.NewHost(t), rig.NewSwitch(t)
	s.lan = s.hub.Plug(box, "lan", "10.1.0.1/24")
	toFleet := s.hub.Plug(s.fleet, "eth0", "10.1.0.2/24")
	s.wan = rig.Cable(box, "wan", "10.2.0.1/24", cloud, "eth0", "10.2.0.2/24")
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Host: cloud})
	s.upstream = broker.Record("#")
	s.gateway = rig.StartGateway(t, rig.GatewayOptions{
		Host: box, Shared: []string{identity}, Upstream: []string{"mqtt://" + broker.Port.At("10.2.0.2")},
	})
	if p.slowStacks {
		s.fleet.Sysctl("net/ipv4/tcp_sack", "0")
		s.fleet.IP("route replace 10.1.0.0/24 dev eth0 rto_min 1s")
	}
	if p.lossy {
		toFleet.Lose(20)
	}

	// Only victims have addresses of their own, because the kernel's table of
	// neighbours is small and is shared by all namespaces.
	for range p.healthy {
		s.addDevice(unharmed, "10.1.0.2")
	}
	var addresses []string
	for _, f := range slices.Sorted(maps.Keys(p.victims)) {
		for range p.victims[f] {
			address := fmt.Sprint("10.1.0.", 10+len(addresses))
			addresses = append(addresses, "address add "+address+"/24 dev eth0")
			s.addDevice(f, address)
		}
	}
	s.fleet.IP("%s", strings.Join(addresses, "\n"))
	return s
}

func (s *site) addDevice(f fault, address string) {
	d := &device{
		name: fmt.Sprint(s.name, "-", len(s.devices)), address: address, period: s.period, fault: f,
		random: rand.New(rand.NewPCG(s.random.Uint64(), 0)), host: s.fleet, gateway: s.gateway.PSK.At("10.1.0.1"),
	}
	if s.twoPeriods && len(s.devices)%2 == 1 {
		d.period *= 2
	}
	s.devices = append(s.devices, d)
}

func (s *site) upTo(d time.Duration) time.Duration { return time.Duration(s.random.Int64N(int64(d))) }

// play runs the site, and returns what the upstream learned of each device.
func (s *site) play() []trial {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	start := time.Now()
	trials := make([]trial, len(s.devices))
	onset := start.Add(s.warmUp() + s.upTo(s.period))
	powerCuts := 0
	for i, d := range s.devices {
		trials[i] = trial{plan: &s.plan, device: d.name, period: d.period, fault: d.fault}
		running.Go(func() { d.run(ctx) })
		if d.fault == unharmed {
			continue
		}
		window := s.during
		if window == 0 {
			window = 20 * time.Second
		}
		at := onset.Add(time.Second/2 + s.upTo(window))
		if d.fault == powerLost && s.during == 0 && s.victims[powerLost] > 2 {
			at = onset.Add(time.Duration(powerCuts)*(2*s.period+5*time.Second) + s.upTo(s.period)) // each by itself
			powerCuts++
		}
		running.Go(func() {
			if !wake.After(ctx, time.Until(at)) {
				return
			}
			trials[i].struck = time.Now()
			d.strike()
			if d.fault == powerLost {
				s.fleet.IP("address del %s/24 dev eth0", d.address)
			}
		})
	}
	time.Sleep(time.Until(onset))
	s.troubled = time.Now()
	if s.happen != nil {
		s.happen(s)
	}
	time.Sleep(time.Until(start.Add(s.length())))

	// What the gateway holds has to reach the upstream before it is scored.
	end := time.Now()
	s.gateway.WaitStatus("the backlog to drain", func(status rig.Status) bool {
		return status.Uplink.State == report.UplinkUp && status.Buffer.Messages < int64(len(s.devices))
	})
	time.Sleep(time.Second)
	s.collect(trials, end)
	return trials
}

// collect sorts what reached the upstream by device, without repeats.
func (s *site) collect(trials []trial, end time.Time) {
	byName := map[string]*trial{}
	for i := range trials {
		trials[i].end, trials[i].troubled = end, s.troubled
		byName[trials[i].device] = &trials[i]
	}
	seen := map[string]bool{}
	for _, m := range s.upstream.Messages("#") {
		id, levels := m.Properties.User("pg-id"), strings.Split(m.Topic, "/")
		if seen[id] || id == "" {
			continue
		}
		seen[id] = true
		if levels[0] == report.Root {
			if levels[2] == "devices" {
				if verdict := rig.Decode[rig.Verdict](s.t, m.Payload); verdict.Decided.Before(end) {
					byName[verdict.Device].verdicts = append(byName[verdict.Device].verdicts, verdict)
				}
			}
			continue
		}
		ms, err := strconv.ParseInt(m.Properties.User("pg-time"), 10, 64)
		rig.Check(s.t, err)
		switch t, at := byName[levels[1]], time.UnixMilli(ms); {
		case at.After(end):
		case levels[2] == "will":
			t.wills = append(t.wills, at)
		default:
			t.beats = append(t.beats, at)
		}
	}
}
