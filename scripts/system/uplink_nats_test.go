//go:build system

package system

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// startNATS runs the manual's cluster on a host of its own, where node n has the address 127.0.0.n.
func startNATS(t *testing.T, host *rig.Host) (nodes []*rig.Process) {
	for n := 1; n <= 3; n++ {
		dir := rig.TempDir(t)
		config := strings.NewReplacer(
			"server_name: n1", fmt.Sprint("server_name: n", n), "0.0.0.0", fmt.Sprint("127.0.0.", n), "/var/lib/nats", dir,
			"n1.example", "127.0.0.1", "n2.example", "127.0.0.2", "n3.example", "127.0.0.3",
		).Replace(uplinkExample(t, "cloud.md", "NATS", "text"))
		nodes = append(nodes, rig.Start(t, rig.Cmd{Host: host, Args: []string{"nats-server", "-c", rig.WriteFile(t, filepath.Join(dir, "nats.conf"), config)}}))
	}
	return nodes
}

func TestUplinkNATSClusterLosesNothingWhenANodeIsKilled(t *testing.T) {
	t.Parallel()
	const gateways, each = 3, 600
	host := rig.NewHost(t)
	nodes := startNATS(t, host)
	cloud := rig.Endpoint{From: host, Address: "127.0.0.3:1883"}
	var reader *mqtt.Client
	rig.Eventually(t, "the cluster takes a subscriber", func() bool {
		var err error
		if reader, err = cloud.TryConnect(mqtt.Options{ClientID: "reader", Persistent: true, Timeout: rig.Patience}); err != nil {
			time.Sleep(200 * time.Millisecond)
			return false
		}
		t.Cleanup(func() { reader.Close() })
		return reader.Subscribe("gate/#", 1) == nil
	})

	var fleet []*rig.Gateway
	var devices []*mqtt.Client
	for n := range gateways {
		var urls []string
		for i := range nodes {
			urls = append(urls, fmt.Sprintf("mqtt://127.0.0.%d", 1+(n/2+i)%3)) // two prefer the node that dies
		}
		g := rig.StartGateway(t, rig.GatewayOptions{ID: fmt.Sprint("gw", n), Host: host, Upstream: urls, UpstreamConfig: "format = 'envelope'\nmax_backoff = '2s'"})
		g.WaitUplink(report.UplinkUp)
		fleet, devices = append(fleet, g), append(devices, g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"}))
	}
	for i := range each {
		if i == each/2 {
			nodes[0].Kill()
		}
		for _, device := range devices {
			rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/d/n", Payload: fmt.Append(nil, i), QoS: 1}))
		}
		time.Sleep(time.Millisecond)
	}

	for arrived := map[string]bool{}; len(arrived) < gateways*each; {
		m, err := reader.Next()
		if err != nil {
			t.Fatalf("after %d of %d: %v", len(arrived), gateways*each, err)
		}
		e := mock.ReadEnvelope(t, m.Payload)
		arrived[e.Gateway+" "+e.Payload] = true
	}
	for _, g := range fleet {
		if s := g.WaitStatus("it drains", func(s rig.Status) bool { return s.Buffer.Messages == 0 }); s.Buffer.DeadLetters > 0 {
			t.Errorf("%s made dead letters", s.Gateway)
		}
	}
}
