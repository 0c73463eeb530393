//go:build system

package system

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	tlsDevice = "sensor"
	tlsTopic  = "gate/sensor/blob"
)

var tlsMosquittoClients = map[string]string{"Debian": "mosquitto_", "2.0.20": "mosquitto20/mosquitto_"}

func tlsPayload() []byte {
	payload := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	return payload
}

// tlsEcho sends a payload through a broker to client, which may be the publisher too.
func tlsEcho(t *testing.T, publisher, client *mqtt.Client) {
	t.Helper()
	payload := tlsPayload()
	rig.Check(t, client.Subscribe(tlsTopic, 1))
	rig.Check(t, publisher.Publish(mqtt.Message{Topic: tlsTopic, Payload: payload, QoS: 1}))
	got, err := client.Next()
	rig.Check(t, err)
	if !bytes.Equal(got.Payload, payload) {
		t.Fatalf("sent %d bytes, and %d others came back", len(payload), len(got.Payload))
	}
}

func tlsConnect(t *testing.T, program tlsProgram, port rig.Port, identity string) *mqtt.Client {
	t.Helper()
	client, err := mqtt.Connect(tlsPipe(t, program(port, identity)), mqtt.Options{ClientID: identity})
	rig.Check(t, err)
	return client
}

func tlsMosquittoCommand(program string, port rig.Port, identity string, args ...string) rig.Cmd {
	return rig.Cmd{Args: append([]string{program, "-h", "127.0.0.1", "-p", port.String(), "-q", "1",
		"--psk-identity", identity, "--psk", rig.KeyHex(identity)}, args...)}
}

func TestTLSRealClients(t *testing.T) {
	t.Parallel()
	peers := tlsPeers(t)
	// A Pi 4 and all 32-bit ARM have no AES instructions, which changes our choice of suite.
	for _, aes := range []string{"on", "off"} {
		g := rig.StartGateway(t, rig.GatewayOptions{
			Identities: []string{tlsDevice}, PSKConfig: `min_tls = "1.0"`, Env: []string{"GODEBUG=cpu.aes=" + aes},
		})
		for _, peer := range peers {
			t.Run("aes="+aes+"/"+peer.name, func(t *testing.T) {
				tap := tlsNewTap(t, nil, g.PSK.Addr())
				client := tlsConnect(t, peer.program, tap.port, tlsDevice)
				publisher := client
				if peer.expect.downOnly {
					publisher = g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "publisher"})
				}
				tlsEcho(t, publisher, client)
				rig.Check(t, client.Disconnect())
				tap.observe().check(t, peer)
			})
		}
	}
}

func TestTLSEndsWithCloseNotify(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{tlsDevice}})
	const connect = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"
	for name, packets := range map[string]string{"DISCONNECT": connect + "\xe0\x00", "a protocol error": connect + connect, "a bad CONNECT": "\x10\x00"} {
		for _, version := range []string{"-tls1_2", "-tls1_3"} {
			result := rig.Try(t, rig.Cmd{Args: tlsOpenSSL("openssl", version, "-state")(g.PSK, tlsDevice), Stdin: strings.NewReader(packets)})
			if !strings.Contains(result.Stderr, "alert read:warning:close notify") {
				t.Errorf("%s after %s: %s", version, name, result.Stderr)
			}
		}
	}
}

func TestTLSMosquittoClients(t *testing.T) {
	t.Parallel()
	for name, prefix := range tlsMosquittoClients {
		t.Run(name, func(t *testing.T) {
			g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{tlsDevice}})
			payload := string(tlsPayload())
			file := rig.WriteFile(t, filepath.Join(t.TempDir(), "payload"), payload)
			rig.Must(t, tlsMosquittoCommand(prefix+"pub", g.PSK, tlsDevice, "-t", tlsTopic, "-r", "-f", file))
			if got := rig.Must(t, tlsMosquittoCommand(prefix+"sub", g.PSK, tlsDevice, "-t", tlsTopic, "-C", "1", "-N", "-W", "50")); got != payload {
				t.Errorf("sent %d bytes, and %d others came back", len(payload), len(got))
			}
		})
	}
}

func TestTLSRefusalsNameTheCause(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{tlsDevice}})
	refused := func(args []string) string {
		t.Helper()
		result := rig.Try(t, rig.Cmd{Args: args})
		_, alert, found := strings.Cut(result.Stderr, "SSL alert number ")
		if result.Code == 0 || !found {
			t.Fatalf("%v: %+v, want an alert", args, result)
		}
		return strings.Fields(alert)[0]
	}

	if alert := refused(tlsOpenSSL("openssl102/openssl", "-tls1")(g.PSK, tlsDevice)); alert != "70" {
		t.Errorf("TLS 1.0 got alert %s, want protocol_version", alert)
	}
	g.WaitOutput("min_tls")

	for _, version := range []string{"-tls1_2", "-tls1_3"} {
		unknown := refused(tlsOpenSSL("openssl", version)(g.PSK, "stranger"))
		wrongKey := refused(tlsOpenSSL("openssl", version, "-psk", rig.KeyHex("another"))(g.PSK, tlsDevice))
		if unknown != wrongKey {
			t.Errorf("%s: an unknown identity gets alert %s, and a wrong key %s", version, unknown, wrongKey)
		}
	}
	g.WaitOutput("stranger")

	refused(tlsOpenSSL("openssl", "-tls1_2", "-cipher", "PSK-CAMELLIA128-SHA256").withoutConfig()(g.PSK, tlsDevice))
	g.WaitOutput("it offers TLS 1.2 with 0xC094")
	if strings.Contains(g.Output(), "certificates") {
		t.Error("the log blames certificates for a client with a key")
	}
	refused(tlsOpenSSL("openssl", "-tls1_2", "-cipher", "ECDHE+AESGCM+aRSA")(g.PSK, tlsDevice))
	g.WaitOutput("certificates need a listener")
	if strings.Contains(g.Output(), rig.KeyHex(tlsDevice)) {
		t.Error("the log holds a key")
	}
}
