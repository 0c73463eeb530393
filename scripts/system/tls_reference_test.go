//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// TestTLSReferenceClientExample runs the shipped example, with only a state
// folder added, against apps that speak MQTT 3.1 over TLS 1.0 on one identity.
func TestTLSReferenceClientExample(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile(filepath.Join(rig.Root(t), "packaging/examples/reference-client.toml"))
	rig.Check(t, err)
	box := rig.NewHost(t) // so that the example's own port is free
	g := rig.NewGateway(t, rig.GatewayOptions{Host: box, Shared: []string{"apm"}})
	rig.WriteFile(t, g.Config, fmt.Sprintf("state_dir = %q\n%s", g.StateDir, example))
	g.Run("key", "import", g.KeyFile)
	g.Start()

	for _, app := range []string{"phone-1", "phone-2"} {
		tap := tlsNewTap(t, box, "127.0.0.1:8883")
		program := tlsOpenSSL(rig.Tool(t, "openssl102/openssl"), "-tls1")
		conn := tlsPipe(t, program(tap.port, "apm"))
		stream := mqtt.Stream{Conn: conn, Timeout: rig.Patience}
		exchange := func(header byte, body []byte, wantHeader byte, wantBody string) {
			t.Helper()
			_, err := conn.Write(mqtt.AppendPacket(nil, header, body))
			rig.Check(t, err)
			gotHeader, gotBody, err := stream.ReadPacket()
			if err != nil || gotHeader != wantHeader || string(gotBody) != wantBody {
				t.Fatalf("packet %#x was answered by %#x %x, error %v", header, gotHeader, gotBody, err)
			}
		}
		const level31, cleanSession, keepAlive, qos1 = 3, 2, 60, 2
		connect := append(mqtt.AppendString(nil, "MQIsdp"), level31, cleanSession, 0, keepAlive)
		exchange(mqtt.TypeConnect, mqtt.AppendString(connect, app), mqtt.TypeConnack, "\x00\x00")
		heartbeat := append(mqtt.AppendString(nil, mqtt.HeartbeatTopic(app)), "\x00\x01alive"...)
		exchange(mqtt.TypePublish|qos1, heartbeat, mqtt.TypePuback, "\x00\x01")
		rig.Eventually(t, app+" to be online", func() bool { return g.Devices()[app].State == "online" })
	}
	if got := g.Status().Buffer.Messages; got < 2 {
		t.Errorf("the buffer holds %d messages, want both heartbeats", got)
	}
}
