//go:build system

package system

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// badNetwork is a box with one cable to a cloud, on both versions of IP. The broker has TLS on port 8883.
type badNetwork struct {
	t          testing.TB
	box, cloud *rig.Host
	broker     *rig.Mosquitto
	heard      *rig.Recorder
	caFile     string
}

func newBadNetwork(t testing.TB, rtt time.Duration) *badNetwork {
	n := &badNetwork{t: t, box: rig.NewHost(t), cloud: rig.NewHost(t)}
	if rtt > 0 {
		rig.SlowCable("eth0", n.box, "10.0.0.2/24", n.cloud, "10.0.0.1/24", rtt)
	} else {
		rig.Cable(n.box, "eth0", "10.0.0.2/24", n.cloud, "eth0", "10.0.0.1/24")
	}
	// One segment to a packet, as on a real wire.
	n.box.IP("link set eth0 gso_max_segs 1\naddress add fd00::2/64 dev eth0 nodad\naddress add fe80::1/64 dev eth0 nodad")
	n.cloud.IP("link set eth0 gso_max_segs 1\naddress add fd00::1/64 dev eth0 nodad\naddress add fe80::2/64 dev eth0 nodad")
	n.cloud.IP("address add 10.0.0.53/24 dev eth0\naddress add 10.0.0.54/24 dev eth0\naddress add 10.0.0.9/24 dev eth0")
	ca := rig.NewCA(t)
	cert := ca.Issue("broker", "broker.test", "10.0.0.1", "fe80::2")
	n.caFile = ca.CertFile
	n.broker = rig.StartMosquitto(t, rig.MosquittoOptions{Host: n.cloud, Config: fmt.Sprintf("listener 8883\ncertfile %s\nkeyfile %s", cert.CertFile, cert.KeyFile)})
	n.heard = n.broker.Record("#")
	return n
}

func (n *badNetwork) gateway(url string, nameServers ...string) *rig.Gateway {
	o := rig.GatewayOptions{Host: n.box, Upstream: []string{url}, Wrapper: rig.UsingNameServers(n.t, nameServers...)}
	if strings.HasPrefix(url, "mqtts") {
		o.UpstreamConfig = fmt.Sprintf("ca_file = %q", n.caFile)
	}
	return rig.StartGateway(n.t, o)
}

// drop discards what arrives at either end, and matches an nftables expression.
func (n *badNetwork) drop(match string) {
	for _, host := range []*rig.Host{n.box, n.cloud} {
		host.Nft("table inet path { chain in { type filter hook input priority 0; iifname eth0 %s drop; }; }", match)
	}
}

func (n *badNetwork) send(g *rig.Gateway, topic string, size int) {
	device := g.Endpoint(g.Open).Connect(n.t, mqtt.Options{ClientID: "d"})
	rig.Check(n.t, device.Publish(mqtt.Message{Topic: topic, Payload: bytes.Repeat([]byte("x"), size), QoS: 1}))
}

func (n *badNetwork) carries(g *rig.Gateway, topic string, size int) {
	n.send(g, topic, size)
	n.heard.Wait(topic, 1)
}

func wantNoOutage(t *testing.T, g *rig.Gateway) {
	t.Helper()
	if strings.Contains(g.Output(), "the uplink is down") {
		t.Errorf("an attempt failed:\n%s", g.Output())
	}
}

func TestUplinkComesUpWithBadDNS(t *testing.T) {
	t.Parallel()
	broker := []string{"10.0.0.1"}
	for name, servers := range map[string][2]rig.DNSAnswer{
		"AAAA is ignored":              {{Addresses: broker, IgnoreAAAA: true}, {Dead: true}},
		"and the first server is dead": {{Dead: true}, {Addresses: broker, IgnoreAAAA: true}},
		"answers take 6 s":             {{Addresses: broker, Delay: 6 * time.Second}, {Dead: true}},
		"the first knows no such name": {{}, {Addresses: broker}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newBadNetwork(t, 0)
			rig.StartNameServer(t, n.cloud, "10.0.0.53", servers[0])
			rig.StartNameServer(t, n.cloud, "10.0.0.54", servers[1])
			g := n.gateway("mqtts://broker.test", "10.0.0.53", "10.0.0.54")
			n.carries(g, "gate/d/n", 10)
			wantNoOutage(t, g)
		})
	}
}

func TestUplinkFollowsABrokerThatMoves(t *testing.T) {
	t.Parallel()
	for name, delay := range map[string]time.Duration{"the first server is dead": 0, "and the second has become slow": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newBadNetwork(t, 0)
			first := rig.StartNameServer(t, n.cloud, "10.0.0.53", rig.DNSAnswer{Addresses: []string{"10.0.0.9"}})
			rig.StartNameServer(t, n.cloud, "10.0.0.54", rig.DNSAnswer{Addresses: []string{"10.0.0.1"}, Delay: delay})
			g := n.gateway("mqtts://broker.test", "10.0.0.53", "10.0.0.54")
			n.carries(g, "gate/d/before", 10)
			first.Set(rig.DNSAnswer{Dead: true})
			n.cloud.Nft("table inet moved { chain in { type filter hook input priority 0; ip daddr 10.0.0.9 meta l4proto tcp reject with tcp reset; }; }")
			n.carries(g, "gate/d/after", 10)
		})
	}
}

func TestUplinkCrossesAPathThatDropsLargePackets(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1400, 1280, 700} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			t.Parallel()
			n := newBadNetwork(t, 0)
			n.drop(fmt.Sprint("meta length gt ", limit))
			g := n.gateway("mqtts://10.0.0.1")
			commands := rig.Record(t, g.Endpoint(g.Open), "cmd/#")
			n.carries(g, "gate/d/photo", 100_000)
			cloud := n.broker.Endpoint().Connect(t, mqtt.Options{ClientID: "cloud"})
			rig.Check(t, cloud.Publish(mqtt.Message{Topic: "pulsegate/gw/cmd/d/firmware", Payload: make([]byte, 100_000), QoS: 1, Retain: true}))
			commands.Wait("cmd/d/firmware", 1)
			if limit >= 1280 {
				wantNoOutage(t, g)
			}
		})
	}
}

func TestUplinkTurnsToIPv4WhenIPv6LosesData(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ url, match string }{
		"in the handshake": {"mqtts://broker.test", "meta nfproto ipv6 meta l4proto tcp meta length gt 100"},
		"after it":         {"mqtt://broker.test:%v", "meta nfproto ipv6 meta l4proto tcp meta length gt 300"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newBadNetwork(t, 0)
			rig.StartNameServer(t, n.cloud, "10.0.0.53", rig.DNSAnswer{Addresses: []string{"fd00::1", "10.0.0.1"}})
			warm, err := n.box.Dial("[fd00::1]:8883") // neighbour discovery would lose IPv6 the race
			rig.Check(t, err)
			warm.Close()
			n.drop(c.match)
			g := n.gateway(strings.Replace(c.url, "%v", n.broker.Port.String(), 1), "10.0.0.53")
			n.carries(g, "gate/d/n", 1000)
			if !strings.Contains(n.broker.Output(), "from fd00::2") {
				t.Error("IPv6 was never tried")
			}
		})
	}
}

func TestUplinkReachesLinkLocalAddresses(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"mqtts://[fe80::2%25eth0]", "mqtts://[fe80::2%eth0]:8883", "mqtts://broker.test"} {
		n := newBadNetwork(t, 0)
		rig.StartNameServer(t, n.cloud, "fe80::2%eth0", rig.DNSAnswer{Addresses: []string{"10.0.0.1"}})
		g := n.gateway(url, "fe80::2%eth0")
		n.carries(g, "gate/d/n", 10)
		wantNoOutage(t, g)
	}
}

// One attempt fails, and TCP, CONNECT and the first status then take a round trip each.
func TestUplinkComesUpAtARoundTripOf12s(t *testing.T) {
	t.Parallel()
	n := newBadNetwork(t, 12*time.Second)
	g := n.gateway("mqtt://10.0.0.1:" + n.broker.Port.String())
	n.send(g, "gate/d/n", 10)
	n.heard.Wait(report.StatusTopic("gw"), 1)
	n.heard.Wait("gate/d/n", 1)
}

// BenchmarkUplinkSlowLink gives the time to a first message at a round trip of 12 s,
// with DNS and TLS. The connection then has to last through small and large messages.
func BenchmarkUplinkSlowLink(b *testing.B) {
	for b.Loop() {
		n := newBadNetwork(b, 12*time.Second)
		rig.StartNameServer(b, n.cloud, "10.0.0.53", rig.DNSAnswer{Addresses: []string{"10.0.0.1"}})
		began, g := time.Now(), n.gateway("mqtts://broker.test", "10.0.0.53")
		n.send(g, "gate/d/first", 10)
		rig.Within(b, 5*time.Minute, "a message arrives", func() bool { return len(n.heard.Messages("gate/d/first")) > 0 })
		b.ReportMetric(time.Since(began).Seconds(), "s-to-first-message")
		for i, size := range []int{10, 20_000, 10, 100_000, 10, 10} {
			topic := fmt.Sprint("gate/d/", i)
			n.send(g, topic, size)
			rig.Within(b, 5*time.Minute, topic, func() bool { return len(n.heard.Messages(topic)) > 0 })
		}
		if connections := strings.Count(n.broker.Output(), " as pulsegate-gw "); connections != 1 {
			b.Errorf("%d connections:\n%s", connections, g.Output())
		}
	}
}

func TestUplinkTakesWhatABareOpenSSLMakes(t *testing.T) {
	t.Parallel()
	dir, port := rig.TempDir(t), rig.FreePort(t)
	file := func(name string) string { return filepath.Join(dir, name) }
	newKey := []string{"openssl", "req", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"}
	rig.Run(t, append(newKey, "-x509", "-subj", "/CN=ca", "-keyout", file("ca.key"), "-out", file("ca.pem"))...)
	rig.Run(t, append(newKey, "-subj", "/CN=localhost", "-keyout", file("key"), "-out", file("csr"))...)
	rig.Run(t, "openssl", "x509", "-req", "-in", file("csr"), "-CA", file("ca.pem"), "-CAkey", file("ca.key"), "-CAcreateserial", "-out", file("cert"))
	rig.StartMosquitto(t, rig.MosquittoOptions{Config: fmt.Sprintf("listener %v 127.0.0.1\ncertfile %s\nkeyfile %s", port, file("cert"), file("key"))})
	trust := fmt.Sprintf("ca_file = %q\n", file("ca.pem"))
	rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{"mqtts://" + port.At("localhost")}, UpstreamConfig: trust}).WaitUplink(report.UplinkUp)

	rig.Run(t, "openssl", "pkey", "-in", file("key"), "-aes128", "-passout", "pass:word", "-out", file("locked"))
	for config, want := range map[string]string{
		trust + `server_name = "other"`:                                            "valid for localhost, not other",
		fmt.Sprintf("cert_file = %q\nkey_file = %q", file("cert"), file("locked")): "key_file: the private key is encrypted",
		fmt.Sprintf("cert_file = %q\nkey_file = %q", file("cert"), file("ca.key")): "key_file: the private key does not go with",
		fmt.Sprintf("cert_file = %q\nkey_file = %q", file("key"), file("key")):     "cert_file: there is no certificate",
	} {
		g := rig.NewGateway(t, rig.GatewayOptions{Upstream: []string{"mqtts://" + port.At("localhost")}, UpstreamConfig: config})
		result := g.Try("check", "--upstream")
		if result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("want %q: %+v", want, result)
		}
	}
}

// The burst is one TLS record, which takes more than twice the usual wait for an acknowledgement.
func TestMeteredBurstCrossesA16kbitLink(t *testing.T) {
	t.Parallel()
	n := newBadNetwork(t, 0)
	g := rig.StartGateway(t, rig.GatewayOptions{Host: n.box, Upstream: []string{"mqtts://10.0.0.1"}, UpstreamConfig: fmt.Sprintf("ca_file = %q\nmetered = true\nbatch_delay = '2s'", n.caFile)})
	n.carries(g, "gate/d/first", 10)
	n.box.Run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "16kbit", "burst", "1600", "limit", "40k")
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"})
	for range 100 {
		rig.Check(t, device.Send(mqtt.Message{Topic: "gate/d/n", Payload: make([]byte, 100)}))
	}
	rig.Check(t, device.Ping())
	n.heard.Wait("gate/d/n", 100)
	wantNoOutage(t, g)
}
