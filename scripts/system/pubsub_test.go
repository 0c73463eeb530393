//go:build system

package system

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// pubsubCommand splits a command line at its spaces.
func pubsubCommand(t testing.TB, format string, args ...any) rig.Cmd {
	return rig.Cmd{Args: append([]string{rig.Binary(t)}, strings.Fields(fmt.Sprintf(format, args...))...)}
}

func pubsubFeed(c rig.Cmd, input string) rig.Cmd {
	c.Stdin = strings.NewReader(input)
	return c
}

// pubsubListen starts sub on t/#, and knows from a retained message that it is subscribed.
func pubsubListen(t testing.TB, m *rig.Mosquitto, flags string) *rig.Process {
	rig.Must(t, pubsubCommand(t, "pub -p %s -t t/ready -m ready -r -q 1", m.Port))
	sub := rig.Start(t, pubsubCommand(t, "sub -h 127.0.0.1 -p %s %s -t t/#", m.Port, flags))
	sub.WaitOutput("ready")
	return sub
}

func TestPubSubCarryLinesInEveryVersionAndQoS(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "max_inflight_messages 20"})
	var lines strings.Builder
	for i := range 2000 {
		fmt.Fprintln(&lines, "line", i)
	}
	for _, version := range []string{"5", "mqttv311", "31"} {
		for qos := range 3 {
			sub := pubsubListen(t, m, fmt.Sprintf("-V %s -q %d -C 2001", version, qos))
			rig.Must(t, pubsubFeed(pubsubCommand(t, "pub -h 127.0.0.1 -p %s -V %s -q %d -t t/a -l", m.Port, version, qos), lines.String()))
			if result := sub.Wait(); result.Code != 0 || result.Stdout != "ready\n"+lines.String() {
				t.Errorf("-V %s -q %d: code %d, %d bytes, %s", version, qos, result.Code, len(result.Stdout), result.Stderr)
			}
		}
	}
}

func TestPubSendsBytesAsTheyAre(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	recorder := m.Record("t/a")
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	file := rig.WriteFile(t, filepath.Join(m.Dir, "noise"), string(noise))
	for i, c := range [][2]string{{"-m -5.2", "-5.2"}, {"-m \xff,a", "\xff,a"}, {"-n", ""}, {"-s", string(noise)}, {"-r -f " + file, string(noise)}} {
		rig.Must(t, pubsubFeed(pubsubCommand(t, "pub -L %s/t/a %s", m.Port.URL(), c[0]), string(noise)))
		if got := recorder.Wait("t/a", i+1)[i]; string(got.Payload) != c[1] {
			t.Errorf("%s sent %.20q", c[0], got.Payload)
		}
	}
	if got := rig.Must(t, pubsubCommand(t, "sub -L %s/t/# -C 1 -N", m.Port.URL())); got != string(noise) {
		t.Errorf("sub printed %d other bytes", len(got))
	}
}

func TestSubSessionsWillsAndReconnection(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	if result := rig.Try(t, pubsubCommand(t, "sub -p %s -t q -W 1", m.Port)); result.Code != 27 {
		t.Errorf("-W gave %+v", result)
	}
	pubsubListen(t, m, "-t q -q 1 -c -i keeper").Terminate()
	kept := pubsubCommand(t, "sub -p %s -t q -q 1 -c -i keeper -v -C 2", m.Port)
	rig.Must(t, pubsubFeed(pubsubCommand(t, "pub -p %s -t q -q 1 -l", m.Port), "1\n2\r\n3\n4"))
	if got := rig.Must(t, kept) + rig.Must(t, kept); got != "q 1\nq 2\nq 3\nq 4\n" {
		t.Errorf("two runs of -C 2 printed %q", got)
	}

	wills := m.Record("will")
	pubsubListen(t, m, "--will-topic will --will-payload polite").Terminate()
	pubsubListen(t, m, "--will-topic will --will-payload killed --will-qos 1").Kill()
	if first := wills.Wait("will", 1)[0]; string(first.Payload) != "killed" {
		t.Errorf("the first will was %q", first.Payload)
	}

	sub := pubsubListen(t, m, "--json -T t/hidden")
	m.Kill()
	m.Start()
	publisher := m.Endpoint().Connect(t, mqtt.Options{ClientID: "p", V5: true})
	for _, topic := range []string{"t/hidden", "t/shown"} {
		rig.Check(t, publisher.Publish(mqtt.Message{Topic: topic, Payload: []byte{0xff}, QoS: 1, Retain: true, Properties: mqtt.Properties{}.WithUser("k", "v")}))
	}
	sub.WaitOutput(`"payload_base64":"/w==","user_properties":[["k","v"]]}`)
	if result := sub.Terminate(); result.Code != 0 || strings.Contains(result.Stdout, "hidden") {
		t.Errorf("it ended with %+v", result)
	}
}

func TestClientsAuthenticateAndNameWhatIsWrong(t *testing.T) {
	t.Parallel()
	dir, ca := rig.TempDir(t), rig.NewCA(t)
	file := func(name, content string) string { return rig.WriteFile(t, filepath.Join(dir, name), content) }
	server, device := ca.Issue("broker", "localhost"), ca.Issue("ann")
	passwords := file("passwords", "ann:secret\n")
	rig.Run(t, "mosquitto_passwd", "-U", passwords)
	psk, tls, closed := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Config: fmt.Sprintf(`allow_anonymous false
max_packet_size 2000
password_file %s
acl_file %s
psk_file %s
listener %s 127.0.0.1
psk_hint hint
use_identity_as_username true
listener %s 127.0.0.1
cafile %s
certfile %s
keyfile %s
require_certificate true
use_identity_as_username true`, passwords, file("acl", "user ann\ntopic ann/#\n"), file("keys", rig.KeyFile("ann")), psk, tls, ca.CertFile, server.CertFile, server.KeyFile)})

	plain := fmt.Sprintf("-p %s -u ann -P secret ", m.Port)
	ways := []string{
		plain,
		fmt.Sprintf("-L mqtt://ann@localhost:%s --password-file %s", m.Port, file("password", "secret\r\n")),
		fmt.Sprintf("-p %s --psk %s --psk-identity ann", psk, rig.KeyHex("ann")),
		fmt.Sprintf("-L mqtts://localhost:%s --psk-file %s/keys", psk, dir),
		fmt.Sprintf("-L mqtts://localhost:%s --cafile %s --cert %s --key %s", tls, ca.CertFile, device.CertFile, device.KeyFile),
	}
	for i, way := range ways {
		rig.Must(t, pubsubCommand(t, "pub %s -t ann/a -q 1 -r -m %d", way, i))
		if got := rig.Must(t, pubsubCommand(t, "sub %s -t ann/a -C 1", way)); got != fmt.Sprintln(i) {
			t.Errorf("%s: sub printed %q", way, got)
		}
		if strings.HasPrefix(way, "-L") {
			// It gets in, and finds that no gateway has been there.
			commandSays(t, rig.Try(t, pubsubCommand(t, "monitor --table %s", way)).Stderr, "the broker gave no status")
		}
	}

	big := file("big", strings.Repeat("x", 3000))
	for line, complaint := range map[string]string{
		"pub " + plain + "-t bob/a -q 1 -n":                                           "refused the message to bob/a: not authorized",
		"pub " + plain + "-t bob/a -q 2 -n":                                           "refused the message to bob/a: not authorized",
		"pub " + plain + "-t ann/a -f " + big:                                         "the broker's limit is 2000",
		"pub " + plain + "-t ann/a -V 311 -f " + big:                                  "closed the connection",
		"pub " + plain + "-t ann/# -n":                                                "wildcards",
		"pub " + plain + "-t ann/a":                                                   "nothing to send",
		"pub " + plain + "-t ann/a -n -m a":                                           "can't be used together",
		"sub " + plain + "-t a/#/b":                                                   "last level",
		"sub " + plain + "-t a -c":                                                    "give -i",
		fmt.Sprintf("sub -p %s -u ann -P wrong -t a", m.Port):                         "check the user, the password",
		fmt.Sprintf("monitor --state %s/state --url %s", dir, m.Port.URL()):           "check the user, the password",
		fmt.Sprintf("sub -p %s -t a", closed):                                         "is the broker running",
		fmt.Sprintf("pub -p %s -t a -n", psk):                                         "does that port want TLS",
		fmt.Sprintf("pub -p %s -t a -n --psk 00ff --psk-identity ann", psk):           "check the key",
		fmt.Sprintf("pub -L %s/a -n --psk 00ff --psk-identity ann", m.Port.URL()):     "is not encrypted",
		fmt.Sprintf("pub -p %s -t a -n --psk 00ff --psk-identity ann", m.Port):        "does that port speak TLS",
		fmt.Sprintf("pub -L mqtts://localhost:%s/a -n", tls):                          "--cafile",
		fmt.Sprintf("pub -L mqtts://localhost:%s/a -n --cafile %s", tls, ca.CertFile): "--cert",
	} {
		if result := rig.Try(t, pubsubCommand(t, "%s", line)); result.Code == 0 || !strings.Contains(result.Stderr, complaint) {
			t.Errorf("%s: code %d, and %q lacks %q", line, result.Code, result.Stderr, complaint)
		}
	}
}

func TestPubSubThroughTheGateway(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc-1", "plc-2"}})
	as := fmt.Sprintf("-p %s --psk-file %s --psk-identity plc-1", g.PSK, g.KeyFile)
	rig.Must(t, pubsubCommand(t, "pub %s -t gate/plc-1/state -m open -q 2 -r", as))
	if got := rig.Must(t, pubsubCommand(t, "sub %s -t gate/plc-1/# -v -C 1", as)); got != "gate/plc-1/state open\n" {
		t.Errorf("sub printed %q", got)
	}
	for line, complaint := range map[string]string{
		"pub -t gate/plc-2/state -n -q 1":        "refused the message to gate/plc-2/state: not authorized",
		"pub -t gate/plc-2/state -n -q 1 -V 311": "gate/plc-2/state was not acknowledged",
		"sub -t gate/plc-2/#":                    "refused the subscription to gate/plc-2/#",
	} {
		if result := rig.Try(t, pubsubCommand(t, "%s %s", line, as)); result.Code != 1 || !strings.Contains(result.Stderr, complaint) {
			t.Errorf("%s: %+v", line, result)
		}
	}
}
