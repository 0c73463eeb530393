//go:build system

package system

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// uplinkFamily is the addresses of one IP version. Each cable has a number.
type uplinkFamily struct{ name, onCable, mask, broker, host string }

var uplinkFamilies = []uplinkFamily{
	{"IPv4", "10.0.%d.%d", "/24", "192.0.2.1", "192.0.2.1"},
	{"IPv6", "fd00:%d::%d", "/64 nodad", "2001:db8::1", "[2001:db8::1]"},
}

// uplinkSite is a gateway with one or two cables to a cloud, whose broker lies beyond a route.
type uplinkSite struct {
	*rig.Gateway
	uplinkFamily
	box    *rig.Host
	nics   []*rig.NIC
	broker *rig.Mosquitto
	heard  *rig.Recorder
	device *mqtt.Client
	sent   int
	t      testing.TB
}

func newUplinkSite(t testing.TB, family uplinkFamily, cables ...string) *uplinkSite {
	s := &uplinkSite{uplinkFamily: family, box: rig.NewHost(t), t: t}
	cloud := rig.NewHost(t)
	cloud.IP("address add %s dev lo", family.broker)
	for _, host := range []*rig.Host{s.box, cloud} {
		host.Sysctl("net/ipv6/conf/default/accept_dad", "0")
		host.Sysctl("net/ipv6/conf/default/keep_addr_on_down", "1")
	}
	for i, name := range cables {
		s.nics = append(s.nics, rig.Cable(s.box, name, "", cloud, name, ""))
		cloud.IP("address add %s%s dev %s", fmt.Sprintf(family.onCable, i+1, 1), family.mask, name)
		s.box.IP("address add %s\nroute replace %s", s.address(i), s.route(i))
	}
	s.broker = rig.StartMosquitto(t, rig.MosquittoOptions{Host: cloud})
	s.heard = s.broker.Record("#")
	s.Gateway = rig.StartGateway(t, rig.GatewayOptions{Host: s.box, Upstream: []string{"mqtt://" + family.host + ":" + s.broker.Port.String()}})
	s.WaitUplink(report.UplinkUp)
	s.device = s.Endpoint(s.Open).Connect(t, mqtt.Options{ClientID: "d", Window: 100})
	return s
}

func (s *uplinkSite) address(cable int) string {
	return fmt.Sprintf(s.onCable, cable+1, 2) + s.mask + " dev " + s.nics[cable].Name
}

func (s *uplinkSite) route(cable int) string {
	return fmt.Sprintf("default via %s dev %s metric %d", fmt.Sprintf(s.onCable, cable+1, 1), s.nics[cable].Name, 100*(cable+1))
}

// fault returns how to cause one kind of loss on the first cable, and how to mend it.
func (s *uplinkSite) fault(cause string) (cut, mend func()) {
	switch cause {
	case "no_carrier":
		return s.nics[0].Peer.Down, s.nics[0].Peer.Up
	case "no_address":
		return func() { s.box.IP("address del %s", s.address(0)) }, func() { s.box.IP("address add %s\nroute replace %s", s.address(0), s.route(0)) }
	case "no_route":
		return func() { s.box.IP("route del %s", s.route(0)) }, func() { s.box.IP("route add %s", s.route(0)) }
	}
	return func() { s.nics[0].Lose(100) }, func() { s.nics[0].Lose(0) }
}

func (s *uplinkSite) send(n int, qos byte) {
	for range n {
		rig.Check(s.t, s.device.Send(mqtt.Message{Topic: "gate/d/n", Payload: fmt.Append(nil, s.sent), QoS: qos}))
		s.sent++
	}
	rig.Check(s.t, s.device.Drain())
}

// arrived waits for the last message, checks that none is missing or early, and returns when it came.
func (s *uplinkSite) arrived() time.Time {
	s.t.Helper()
	last := s.heard.WaitFor("gate/d/n", func(m rig.Received) bool { return string(m.Payload) == fmt.Sprint(s.sent-1) })
	uplinkInOrder(s.t, s.heard.Messages("gate/d/n"), s.sent)
	return last.At
}

// uplinkInOrder checks that the payloads count from 0 to n-1. Repeats are allowed.
func uplinkInOrder(t testing.TB, messages []rig.Received, n int) {
	t.Helper()
	next := 0
	for _, m := range messages {
		var got int
		if _, err := fmt.Sscan(string(m.Payload), &got); err != nil || got > next {
			t.Fatalf("%.40q came when %d was due", m.Payload, next)
		}
		next = max(next, got+1)
	}
	if next != n {
		t.Fatalf("%d of %d arrived", next, n)
	}
}

func (s *uplinkSite) waitCause(cause string) rig.Status {
	s.t.Helper()
	return s.WaitStatus("the cause is "+cause, func(status rig.Status) bool { return status.Uplink.Cause == cause })
}

func (s *uplinkSite) waitOn(name string) {
	s.t.Helper()
	s.WaitStatus("the uplink is on "+name, func(status rig.Status) bool { return status.Uplink.Interface == name })
	s.send(10, 1)
	s.arrived()
}

func uplinkOutages(t testing.TB, heard *rig.Recorder) (causes []string) {
	for _, m := range heard.Messages("pulsegate/+/events") {
		if event := rig.Decode[rig.Event](t, m.Payload); event.Type == report.UplinkOutage {
			causes = append(causes, event.Cause)
		}
	}
	return causes
}

var uplinkPathCauses = []string{"no_carrier", "no_address", "no_route"}

func TestUplinkFollowsItsPath(t *testing.T) {
	t.Parallel()
	for _, family := range uplinkFamilies {
		t.Run(family.name, func(t *testing.T) {
			t.Parallel()
			s := newUplinkSite(t, family, "eth0")
			unrelated := rig.Cable(s.box, "lan0", "10.9.0.1/24", rig.NewHost(t), "lan0", "10.9.0.2/24")
			unrelated.Peer.Down()
			unrelated.Down()
			s.waitOn("eth0")
			for _, cause := range uplinkPathCauses {
				cut, mend := s.fault(cause)
				cut()
				s.waitCause(cause)
				s.send(100, 0)
				mend()
				s.arrived()
			}
			if got := uplinkOutages(t, s.heard); !slices.Equal(got, uplinkPathCauses) {
				t.Errorf("outages: %v", got)
			}
			if n := strings.Count(s.broker.Output(), " as pulsegate-gw "); n != 4 {
				t.Errorf("%d connections, want one at the start and one after each loss", n)
			}
		})
	}
}

func TestUplinkMovesBetweenTwoInterfaces(t *testing.T) {
	t.Parallel()
	for _, family := range uplinkFamilies {
		for _, cause := range []string{"no_carrier", "no_route", "timeout"} {
			t.Run(family.name+"/"+cause, func(t *testing.T) {
				t.Parallel()
				s := newUplinkSite(t, family, "eth0", "wwan0")
				s.waitOn("eth0")
				cut, mend := s.fault(cause)
				cut()
				s.send(10, 0)
				s.waitOn("wwan0")
				mend()
				s.waitOn("eth0")
				if got := uplinkOutages(t, s.heard); !slices.Equal(got, []string{cause}) {
					t.Errorf("outages: %v; moving back is none", got)
				}
			})
		}
	}
}

func TestUplinkLeavesAnInterfaceBehindACaptivePortal(t *testing.T) {
	t.Parallel()
	s := newUplinkSite(t, uplinkFamilies[0], "eth0", "wwan0")
	cloud := s.broker.Options.Host
	listener, err := cloud.Listen(":8080")
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	var visits atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			visits.Add(1)
			_, _ = io.WriteString(conn, "HTTP/1.1 302 Found\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	cloud.Nft("table ip portal { chain in { type nat hook prerouting priority -100; iifname eth0 tcp dport %v redirect to :8080; }; }", s.broker.Port)
	s.Stop()
	s.Start()
	s.device = s.Endpoint(s.Open).Connect(t, mqtt.Options{ClientID: "d"})
	s.waitOn("wwan0")
	before, since := visits.Load(), s.Status().Uplink.Since
	rig.Eventually(t, "it tries eth0 again", func() bool { return visits.Load() >= before+3 })
	if now := s.Status().Uplink; now.Since != since {
		t.Errorf("the try cost it its connection: %+v", now)
	}
	cloud.Nft("delete table ip portal")
	s.waitOn("eth0")
}

// The link seems fast at first, since the shaper lets a burst through, and it drops what its short queue cannot hold.
func TestUplinkHoldsBehindA64kbitShaper(t *testing.T) {
	t.Parallel()
	s := newUplinkSite(t, uplinkFamilies[0], "eth0")
	s.box.Run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "64kbit", "burst", "4k", "latency", "400ms")
	s.send(20_000, 1)
	s.heard.Wait("gate/d/n", 2000)
	if outages := uplinkOutages(t, s.heard); len(outages) > 0 || s.Status().Uplink.State != report.UplinkUp {
		t.Errorf("outages: %v; %+v", outages, s.Status().Uplink)
	}
}

func TestUplinkBlackholeInAReplayAndUnderLiveTraffic(t *testing.T) {
	t.Parallel()
	s := newUplinkSite(t, uplinkFamilies[0], "eth0")
	darken, lighten := s.fault("timeout")
	s.box.Run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "2mbit", "burst", "16k", "latency", "100ms")
	s.nics[0].Peer.Down()
	s.waitCause("no_carrier")
	s.send(10_000, 1)
	s.nics[0].Peer.Up()
	s.heard.Wait("gate/d/n", 100)
	darken()
	if s.waitCause("timeout").Buffer.Messages == 0 {
		t.Fatal("the replay was over before the blackhole")
	}
	s.box.Run("tc", "qdisc", "del", "dev", "eth0", "root")
	lighten()
	s.arrived()

	darken()
	s.WaitStatus("the silence is noticed", func(status rig.Status) bool {
		s.send(10, 0)
		return status.Uplink.Cause == "timeout"
	})
	lighten()
	s.arrived()
}

func TestUplinkWithoutDNSServesDevices(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Host: rig.NewHost(t), Upstream: []string{"mqtts://broker.invalid"}})
	rig.Check(t, g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"}).Publish(mqtt.Message{Topic: "gate/d/n", QoS: 1}))
	// Which of the two depends on whether this machine's name server is on loopback.
	g.WaitStatus("it says why", func(s rig.Status) bool { return s.Uplink.Cause == "no_route" || s.Uplink.Cause == "dns" })
	g.Stop()
}

// BenchmarkUplinkPath reports the worst time from a fault to `down`, and from its
// repair to a waiting message's arrival. Both include the run of ip(8) or nft(8).
func BenchmarkUplinkPath(b *testing.B) {
	for _, family := range uplinkFamilies {
		for _, cause := range append(uplinkPathCauses[:3:3], "timeout") {
			b.Run(family.name+"/"+cause, func(b *testing.B) {
				s := newUplinkSite(b, family, "eth0")
				cut, mend := s.fault(cause)
				var down, back time.Duration
				for b.Loop() {
					time.Sleep(2 * time.Second) // or the link would count as flapping
					before := strings.Count(s.Output(), "the uplink is down")
					began := time.Now()
					cut()
					if cause == "timeout" {
						s.send(1, 1) // silence shows only against a message
					}
					for strings.Count(s.Output(), "the uplink is down") == before && time.Since(began) < rig.Patience {
						time.Sleep(time.Millisecond)
					}
					down = max(down, time.Since(began))
					s.waitCause(cause)
					s.send(1, 1)
					time.Sleep(1500 * time.Millisecond) // the kernel may hold back a second change of carrier for a second
					began = time.Now()
					mend()
					back = max(back, s.arrived().Sub(began))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(down.Milliseconds()), "ms-to-down")
				b.ReportMetric(float64(back.Milliseconds()), "ms-to-first-message")
			})
		}
	}
}

func TestUplinkKeepsItsInterfaceWhenOnlyThePrimaryURLIsAtFault(t *testing.T) {
	t.Parallel()
	s := newUplinkSite(t, uplinkFamilies[0], "eth0", "wwan0")
	hung, err := s.broker.Options.Host.Listen(":8080") // the kernel accepts, and nothing answers
	rig.Check(t, err)
	defer hung.Close()
	s.Stop()
	s.Options.Upstream = append([]string{"mqtt://" + s.host + ":8080"}, s.Options.Upstream...)
	s.Configure()
	s.Start()
	if name := s.WaitUplink(report.UplinkUp).Uplink.Interface; name != "eth0" {
		t.Errorf("the fallback URL was reached over %s", name)
	}
}
