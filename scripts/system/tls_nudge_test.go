//go:build system

package system

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// TestTLSLateClientsSurviveTheNudge lets each real client miss its heartbeat.
// After the gateway's nudge it must still send, on the same connection. With an
// empty TLS record for a nudge, s_client and gnutls-cli would block in a read.
func TestTLSLateClientsSurviveTheNudge(t *testing.T) {
	t.Parallel()
	peers := tlsPeers(t)
	identities := make([]string, len(peers)+len(tlsMosquittoClients))
	for i := range identities {
		identities[i] = mqtt.DeviceName(i)
	}
	// The gateway does not nudge clients on its own box.
	box, lan := rig.NewHost(t), rig.NewHost(t)
	rig.Cable(box, "eth0", "10.0.0.1/24", lan, "eth0", "10.0.0.2/24")
	g := rig.StartGateway(t, rig.GatewayOptions{Host: box, Identities: identities, PSKConfig: `min_tls = "1.0"`,
		Config: "[[liveness.period]]\ndevices = [\"*\"]\nevery = \"2s\""})
	heard := rig.Record(t, g.Endpoint(g.Open), "gate/#")
	tap := tlsNewTap(t, lan, g.PSK.At("10.0.0.1"))

	// All fall silent together, so that the test waits only once.
	var resume []func()
	for i, peer := range peers {
		client := tlsConnect(t, peer.program, tap.port, identities[i])
		beat := mqtt.Message{Topic: mqtt.HeartbeatTopic(identities[i]), QoS: 1}
		rig.Check(t, client.Publish(beat))
		resume = append(resume, func() {
			if header, _, err := client.ReadPacket(); err != nil || header != mqtt.TypePingresp {
				t.Fatalf("%s got packet %#x, error %v; want a nudge", peer.name, header, err)
			}
			if err := client.Publish(beat); err != nil {
				t.Fatalf("%s after the nudge: %v", peer.name, err)
			}
		})
	}
	for _, prefix := range tlsMosquittoClients {
		identity := identities[len(resume)]
		cmd := tlsMosquittoCommand(rig.Tool(t, prefix+"pub"), tap.port, identity, "-t", mqtt.HeartbeatTopic(identity), "-l", "-d", "-k", "600")
		cmd.Args = append([]string{"stdbuf", "-oL"}, cmd.Args...)
		pub, typeLine := tlsStartTyping(t, cmd)
		typeLine("before")
		resume = append(resume, func() {
			pub.WaitOutput("received PINGRESP")
			typeLine("after")
		})
	}
	for _, f := range resume {
		f()
	}
	heard.Wait("gate/#", 2*len(identities))
	if n := int(tap.accepted.Load()); n != len(identities) {
		t.Errorf("%d clients made %d connections", len(identities), n)
	}
}

// tlsStartTyping starts a program, and returns a way to give it lines.
func tlsStartTyping(t *testing.T, cmd rig.Cmd) (*rig.Process, func(line string)) {
	stdin, keyboard, err := os.Pipe()
	rig.Check(t, err)
	t.Cleanup(func() { _ = errors.Join(stdin.Close(), keyboard.Close()) })
	cmd.Stdin = stdin
	return rig.Start(t, cmd), func(line string) {
		_, err := fmt.Fprintln(keyboard, line)
		rig.Check(t, err)
	}
}
