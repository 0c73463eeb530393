//go:build system

package system

import (
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestSpineHeartbeatNeedsTheRightKeyAndTopic(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]string{"Debian": "mosquitto_pub", "2.0.20": "mosquitto20/mosquitto_pub"} {
		t.Run(name, func(t *testing.T) {
			upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
			cloud := upstream.Record("gate/#")
			g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{upstream.Port.URL()}, Shared: []string{"apm"}})
			publish := func(key, topic, qos, payload string) rig.Result {
				return rig.Try(t, rig.Cmd{Args: []string{
					program, "-h", "127.0.0.1", "-p", g.PSK.String(), "--psk", key, "--psk-identity", "apm",
					"-i", "phone-1", "-t", topic, "-q", qos, "-m", payload,
				}})
			}
			const own, others = "gate/phone-1/heartbeat", "gate/phone-2/heartbeat"
			key := rig.KeyHex("apm")

			publish(key, own, "0", "first")
			cloud.Wait(own, 1)
			if result := publish(rig.KeyHex("another"), own, "1", "wrong key"); result.Code == 0 {
				t.Error("mosquitto_pub succeeded with a wrong key")
			}
			publish(key, others, "0", "wrong topic")
			publish(key, others, "1", "wrong topic")
			// Order holds, so whatever was let in has arrived when this has.
			if result := publish(key, own, "1", "last"); result.Code != 0 {
				t.Fatalf("mosquitto_pub: %+v", result)
			}
			cloud.WaitFor(own, func(m rig.Received) bool { return string(m.Payload) == "last" })

			got := cloud.Messages("#")
			if len(got) != 2 || string(got[0].Payload) != "first" {
				for _, m := range got {
					t.Logf("%s %s", m.Topic, m.Payload)
				}
				t.Errorf("the upstream got %d messages, want only the first and the last", len(got))
			}
		})
	}
}
