//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// BenchmarkRemote times whole commands, through Mosquitto, to real gateways on this machine.
func BenchmarkRemote(b *testing.B) {
	o := newOperator(b)
	var last *rig.Gateway
	for i := range 200 {
		last = o.manage(rig.GatewayOptions{ID: fmt.Sprintf("site-%03d", i), Identities: []string{"pump"}})
	}
	device := last.Endpoint(last.Open).Connect(b, mqtt.Options{ClientID: "hub", Window: 1000})
	for i := range 10_000 {
		rig.Check(b, device.Send(mqtt.Message{Topic: fmt.Sprintf("gate/device-%d/heartbeat", i), QoS: 1}))
	}
	rig.Check(b, device.Drain())
	for _, c := range [][3]string{
		{"status-of-1", "site-000", "status"},
		{"status-of-200", "site-*", "status"},
		{"config-set-on-200", "site-*", "config set limits.device_rate=1MB"},
		{"10000-devices", "site-199", "devices --json"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				rig.Must(b, o.command(c[1], strings.Fields(c[2])...))
			}
		})
	}
}

// BenchmarkBackup times a backup of a running gateway that holds a million messages, and its restore.
func BenchmarkBackup(b *testing.B) {
	g := rig.StartGateway(b, rig.GatewayOptions{})
	device := g.Endpoint(g.Open).Connect(b, mqtt.Options{ClientID: "hub", Window: 1000})
	for i := range 1_000_000 {
		payload := fmt.Appendf(nil, `{"seq":%d,"reading":"%s"}`, i, rig.KeyHex(fmt.Sprint(i)))
		rig.Check(b, device.Send(mqtt.Message{Topic: "gate/hub/data", Payload: payload, QoS: 1}))
	}
	rig.Check(b, device.Drain())
	file := g.Dir + "/backup.tar.gz"
	b.Run("backup", func(b *testing.B) {
		for b.Loop() {
			g.Run("backup", file)
		}
	})
	g.Stop()
	b.Run("restore", func(b *testing.B) {
		for b.Loop() {
			g.Run("restore", file, "--replace")
		}
	})
	b.Log(rig.Run(b, "du", "-h", file))
}
