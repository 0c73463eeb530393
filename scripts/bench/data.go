package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

var (
	dayRaw          = figure{"MB/day raw", lower}
	dayBatch        = figure{"MB/day batch", lower}
	dayMeteredRaw   = figure{"MB/day metered raw", lower}
	dayMeteredBatch = figure{"MB/day metered batch", lower}

	dataSettings = map[figure]string{
		dayRaw: "", dayBatch: "format = 'batch'", dayMeteredRaw: "metered = true", dayMeteredBatch: "metered = true\nformat = 'batch'",
	}
)

func dataRow() row {
	return row{
		name: "data", title: "IP bytes on a TLS uplink, for 50 devices that send a QoS 0 heartbeat every 30 s",
		load: dataPerDay, contenders: []contender{pulsegate, mosquitto20}, atOnce: true,
		targets: []target{
			{figure: dayMeteredRaw, peers: []contender{mosquitto20}, times: 1},
			{figure: dayMeteredBatch, peers: []contender{mosquitto20}, times: 10},
		},
	}
}

// dataPerDay plays two minutes on a site for each setting, and projects the second.
// Mosquitto's bridge has no such settings, and its one figure stands beside all.
func dataPerDay(t *trial) {
	const devices, period, perMinute = 50, 30 * time.Second, 97
	sites := map[figure]*dataSite{}
	var all []*dataSite
	for f, config := range dataSettings {
		if len(all) == 0 || !t.contender.isMosquitto() {
			all = append(all, newDataSite(t, devices, config))
		}
		sites[f] = all[len(all)-1]
	}
	tick := time.Tick(period / devices)
	for n := range 2 * perMinute {
		<-tick
		for _, s := range all {
			// The handshake, each device's first verdict and the first statuses come only once.
			if n == perMinute+5 {
				s.bytesBefore, s.arrivedBefore = s.bytes(t), s.fleet.Totals().Arrived
			}
			rig.Check(t, s.fleet.Devices[n%devices].Beat())
		}
	}
	for _, s := range all {
		s.fleet.WaitArrived()
	}
	time.Sleep(time.Second) // for the last acknowledgements
	for f, s := range sites {
		each := float64(s.bytes(t)-s.bytesBefore) / float64(s.fleet.Totals().Arrived-s.arrivedBefore)
		t.figures[f] = each * devices * float64(24*time.Hour/period) / 1e6
	}
}

// dataSite is a contender 50 ms from a Mosquitto with the default settings for TCP.
type dataSite struct {
	box   *rig.Host
	fleet *rig.Fleet

	bytesBefore, arrivedBefore int
}

func newDataSite(t *trial, devices int, config string) *dataSite {
	s := &dataSite{box: rig.NewHost(t), fleet: rig.NewFleet(t, t.flags.Seed, devices, 0)}
	cloud, ca := rig.NewHost(t), rig.NewCA(t)
	for _, host := range []*rig.Host{s.box, cloud} {
		host.Sysctl("net/ipv6/conf/default/disable_ipv6", "1") // or its router solicitations would be counted
	}
	rig.SlowCable("wwan0", s.box, "10.0.0.2/24", cloud, "10.0.0.1/24", 50*time.Millisecond)
	cert := ca.Issue("broker", "10.0.0.1")
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{Host: cloud, Config: fmt.Sprintf("set_tcp_nodelay false\nlistener 8883\ncertfile %s\nkeyfile %s", cert.CertFile, cert.KeyFile)})
	rig.Follow(t, upstream.Endpoint(), "#", unpacking(t, s.fleet.Note))
	var local rig.Endpoint
	if t.contender.isMosquitto() {
		// QoS 0 is its cheapest, though it is not acknowledged and carries no id or time.
		local = rig.StartMosquitto(t, rig.MosquittoOptions{Host: s.box, Config: "connection cloud\naddress 10.0.0.1:8883\ntopic gate/# out 0\nbridge_cafile " + ca.CertFile}).Endpoint()
	} else {
		g := rig.StartGateway(t, rig.GatewayOptions{Host: s.box, Upstream: []string{"mqtts://10.0.0.1"}, UpstreamConfig: fmt.Sprintf("ca_file = %q\n%s", ca.CertFile, config)})
		local = g.Endpoint(g.Plain)
	}
	rig.Eventually(t, "the uplink", func() bool { return strings.Count(upstream.Output(), " connected from ") > 1 })
	time.Sleep(time.Second) // for CONNACK's way back
	s.fleet.Connect(local, mqtt.Options{})
	return s
}

var interfaceBytes = regexp.MustCompile(`"[rt]x":\{"bytes":(\d+)`)

// bytes counts both directions. The link has no headers of its own.
func (s *dataSite) bytes(t *trial) (total int) {
	for _, match := range interfaceBytes.FindAllStringSubmatch(s.box.Run("ip", "-json", "-statistics", "link", "show", "wwan0"), -1) {
		n, err := strconv.Atoi(match[1])
		rig.Check(t, err)
		total += n
	}
	return total
}
