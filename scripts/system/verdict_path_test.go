//go:build system

package system

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// pathSite is a gateway with no capabilities, whose LAN is a bridge as on a router.
type pathSite struct {
	*verdictSite
	own *rig.Switch // the gateway's bridge
}

func newPathSite(t *testing.T, config string) *pathSite {
	own := rig.NewSwitch(t)
	own.IP("address add 10.1.0.1/24 dev br0\naddress add fd00:1::1/64 dev br0 nodad")
	s := &pathSite{verdictSite: &verdictSite{t: t, box: own.Host}, own: own}
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{Host: s.box})
	s.cloud = upstream.Record("pulsegate/#")
	s.g = rig.StartGateway(t, rig.GatewayOptions{
		Host: s.box, Upstream: []string{upstream.Port.URL()}, Config: config,
		Wrapper: []string{"setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"},
	})
	s.lan, s.port = s.switchOn(own)
	return s
}

// switchOn plugs a new switch into another, and returns it with its end of the cable.
func (s *pathSite) switchOn(above *rig.Switch) (*rig.Switch, *rig.NIC) {
	sw := rig.NewSwitch(s.t)
	uplink := above.Plug(sw.Host, "uplink", "")
	sw.IP("link set dev uplink master br0")
	return sw, uplink
}

// host plugs a new host into a switch of the gateway's subnet.
func (s *pathSite) host(sw *rig.Switch) (cable *rig.NIC, address string) {
	s.hosts++
	address = fmt.Sprint("10.1.0.", 10+s.hosts)
	return sw.Plug(rig.NewHost(s.t), "eth0", address+"/24"), address
}

// run has a client send a heartbeat a second for itself and for some others,
// and connect again when it must. The function that it returns kills it.
func (s *pathSite) run(from *rig.Host, to, name string, others ...string) (kill func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx.Err() == nil {
			if client, err := (rig.Endpoint{From: from, Address: to}).TryConnect(mqtt.Options{ClientID: name, KeepAlive: 60}); err == nil {
				beatUntilError(ctx, client, append([]string{name}, others...), 0)
			}
			wake.After(ctx, time.Second)
		}
	})
	return cancel
}

func beatUntilError(ctx context.Context, client *mqtt.Client, names []string, qos byte) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })()
	for ok := true; ok; ok = wake.After(ctx, time.Second) {
		for _, name := range names {
			if client.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic(name), Payload: []byte("alive"), QoS: qos}) != nil {
				return
			}
		}
	}
}

// devices starts some devices, each on a host of its own.
func (s *pathSite) devices(sw *rig.Switch, prefix string, count int) (names []string, cables []*rig.NIC) {
	for i := range count {
		cable, _ := s.host(sw)
		names, cables = append(names, fmt.Sprint(prefix, i)), append(cables, cable)
		s.run(cable.Host, s.g.Open.At("10.1.0.1"), names[i])
	}
	return names, cables
}

// wantIncident waits for the last word on the only incident.
func (s *pathSite) wantIncident(cause report.Cause, via string, over bool, members []string) {
	s.t.Helper()
	var events []rig.Event
	found := rig.Poll(rig.Patience, func() bool {
		events = nil
		for _, m := range s.cloud.Messages(report.EventsTopic("gw")) {
			if e := rig.Decode[rig.Event](s.t, m.Payload); e.Type == report.Incident {
				events = append(events, e)
			}
		}
		if len(events) == 0 {
			return false
		}
		e := events[len(events)-1]
		return e.Incident == events[0].Incident && e.Cause == string(cause) && e.Via == via && e.To.IsZero() != over &&
			slices.Equal(e.Members, slices.Sorted(slices.Values(members)))
	})
	if !found {
		s.t.Fatalf("want one incident, %s via %s of %v, over: %v; got %+v", cause, via, members, over, events)
	}
}

// wantCutOff checks a whole fault: its members, a failure elsewhere meanwhile, and its end.
func (s *pathSite) wantCutOff(cause report.Cause, via string, members []string, strike, mend func()) {
	s.t.Helper()
	others, cables := s.devices(s.lan, "other", 3)
	s.waitLearned(len(members) + len(others))
	strike()
	for _, name := range members {
		s.want(name, "online unreachable/"+string(cause))
	}
	s.wantIncident(cause, via, false, members)
	for _, command := range [][]string{{"status"}, {"devices"}, {"devices", members[0]}, {"events"}} {
		if out := strings.Join(strings.Fields(s.g.Run(command...)), " "); !strings.Contains(out, via) || !strings.Contains(out, "ncident") {
			s.t.Errorf("%v does not show the incident at %s: %s", command, via, out)
		}
	}
	cables[0].Lose(100)
	s.want(others[0], "online failed/silent")
	mend()
	for _, name := range members {
		s.want(name, "online unreachable/"+string(cause)+" online")
	}
	s.wantIncident(cause, via, true, members)
	s.want(others[1], "online")
}

func TestVerdictPathAccessPointDies(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	ap, uplink := s.switchOn(s.lan)
	members, _ := s.devices(ap, "radio", 4)
	s.wantCutOff(report.GroupSilent, "port1", members, func() { uplink.Lose(100) }, func() { uplink.Lose(0) })
}

func TestVerdictPathNamedAccessPointWithOneDeviceDies(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "[[liveness.equipment]]\nname = 'hall-ap'\naddress = '10.1.0.2'\ndevices = ['radio*']")
	ap, uplink := s.switchOn(s.lan)
	ap.IP("address add 10.1.0.2/24 dev br0")
	members, _ := s.devices(ap, "radio", 1)
	s.wantCutOff(report.EquipmentDown, "hall-ap", members, func() { uplink.Lose(100) }, func() { uplink.Lose(0) })
}

func TestVerdictPathBridgePortLosesCarrier(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	sw, uplink := s.switchOn(s.own)
	members, _ := s.devices(sw, "wired", 2)
	s.wantCutOff(report.LANDown, "port2", members, uplink.Down, uplink.Up)
}

func TestVerdictPathRouterDies(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		gateway, near, far, subnet, bits string
		devices                          int
		nat                              bool
	}{
		"router":          {"10.1.0.1", "10.1.0.2", "10.7.0.1", "10.7.0.", "/24", 3, false},
		"IPv6, one":       {"fd00:1::1", "fd00:1::2", "fd00:7::1", "fd00:7::", "/64", 1, false},
		"NAT":             {"10.1.0.1", "10.1.0.2", "10.7.0.1", "10.7.0.", "/24", 3, true},
		"NAT, one device": {"10.1.0.1", "10.1.0.2", "10.7.0.1", "10.7.0.", "/24", 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, router, beyond := newPathSite(t, ""), rig.NewHost(t), rig.NewSwitch(t)
			router.Sysctl("net/ipv4/ip_forward", "1")
			router.Sysctl("net/ipv6/conf/all/forwarding", "1")
			cable := s.lan.Plug(router, "wan", c.near+c.bits)
			beyond.Plug(router, "lan", c.far+c.bits)
			if c.nat {
				router.Nft("table ip nat {\nchain out {\ntype nat hook postrouting priority 100\noifname wan masquerade\n}\n}")
			} else {
				s.box.IP("route add %s0%s via %s", c.subnet, c.bits, c.near)
			}
			var members []string
			for i := range c.devices {
				host := beyond.Plug(rig.NewHost(t), "eth0", fmt.Sprint(c.subnet, 10+i, c.bits)).Host
				host.IP("route add default via %s", c.far)
				members = append(members, fmt.Sprint("far", i))
				s.run(host, s.g.Open.At(c.gateway), members[i])
			}
			s.wantCutOff(report.RouterDown, c.near, members, func() { cable.Lose(100) }, func() { cable.Lose(0) })
		})
	}
}

// proxy relays connections on a host, until the function that it returns is called.
func (s *pathSite) proxy(on *rig.Host) (kill func()) {
	listener, err := on.Listen(":1883")
	rig.Check(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := on.Dial(s.g.Open.At("10.1.0.1"))
		if err != nil {
			return
		}
		defer far.Close()
		defer context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })()
		go io.Copy(near, far) //nolint:errcheck // the copy below ends with it
		_, _ = io.Copy(far, near)
	}
	var running sync.WaitGroup
	s.t.Cleanup(running.Wait)
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { relay(near) })
		}
	})
	return cancel
}

func TestVerdictPathProxyDies(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"killed", "power lost"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			s := newPathSite(t, "")
			box, address := s.host(s.lan)
			kill := s.proxy(box.Host)
			members := []string{"a", "b", "c"}
			for _, name := range members {
				cable, _ := s.host(s.lan)
				s.run(cable.Host, address+":1883", name)
			}
			if fault == "killed" {
				s.wantCutOff(report.HostDown, address, members, kill, func() { s.proxy(box.Host) })
			} else {
				s.wantCutOff(report.HostDown, address, members, func() { box.Lose(100) }, func() { box.Lose(0) })
			}
		})
	}
}

func TestVerdictPathDeviceBehindAProxyIsNotCalledHung(t *testing.T) {
	t.Parallel()
	s := newPathSite(t, "")
	box, address := s.host(s.lan)
	s.proxy(box.Host)
	dies, _ := s.host(s.lan)
	lives, _ := s.host(s.lan)
	s.run(dies.Host, address+":1883", "dies")
	s.run(lives.Host, address+":1883", "lives")
	s.waitLearned(2)
	dies.Lose(100)
	s.wantEvidence("dies", "online failed/silent", "probes reach only the proxy")
}

func TestVerdictPathHubDies(t *testing.T) {
	t.Parallel()
	for cause, killed := range map[string]bool{"crashed": true, "silent": false} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := newPathSite(t, "")
			var children []string
			for i := range 20 {
				children = append(children, fmt.Sprint("child", i))
			}
			cable, _ := s.host(s.lan)
			kill := s.run(cable.Host, s.g.Open.At("10.1.0.1"), "hub", children...)
			s.waitLearned(21)
			if killed {
				kill()
			} else {
				cable.Lose(100)
			}
			s.want("hub", "online failed/"+cause)
			for _, name := range children {
				s.want(name, "online unreachable/hub_down")
			}
			s.wantIncident(report.HubDown, "hub", false, children)

			direct, cables := s.devices(s.lan, "direct", 1)
			s.waitLearned(22)
			cables[0].Lose(100)
			s.want(direct[0], "online failed/silent")
		})
	}
}
