//go:build system

package system

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// uplinkProxy returns the address of an HTTP proxy for me:hunter2 that leads only to target.
func uplinkProxy(t *testing.T, target string, tunnels *atomic.Int32) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6aHVudGVyMg==" || r.Host != target {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		broker, err := net.Dial("tcp", target)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer broker.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		tunnels.Add(1)
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer client.Close()
			_, _ = io.Copy(client, broker)
		}()
		_, _ = io.Copy(broker, client)
	}))
	t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}

func TestUplinkTransportsAndCredentials(t *testing.T) {
	t.Parallel()
	dir, ca := rig.TempDir(t), rig.NewCA(t)
	file := func(name, content string) string { return rig.WriteFile(t, filepath.Join(dir, name), content) }
	server, client, stranger := ca.Issue("broker", "127.0.0.1"), ca.Issue("gw"), rig.NewCA(t).Issue("gw")
	passwords := file("passwords", "me:hunter2\n")
	rig.Run(t, "mosquitto_passwd", "-U", passwords)
	secure, mutual, psk, ws, wss := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	certs := fmt.Sprintf("cafile %s\ncertfile %s\nkeyfile %s", ca.CertFile, server.CertFile, server.KeyFile)
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Program: rig.MosquittoDebian, Config: fmt.Sprintf(`password_file %s
psk_file %s
listener %[4]v 127.0.0.1
%[3]s
listener %[5]v 127.0.0.1
require_certificate true
%[3]s
listener %[6]v 127.0.0.1
psk_hint cloud
listener %[7]v 127.0.0.1
protocol websockets
socket_domain ipv4
listener %[8]v 127.0.0.1
protocol websockets
socket_domain ipv4
%[3]s`, passwords, file("psks", rig.KeyFile("site")), certs, secure, mutual, psk, ws, wss)})
	heard := broker.Record("gate/#")
	var tunnels atomic.Int32
	proxy := uplinkProxy(t, secure.Addr(), &tunnels)

	trust := fmt.Sprintf("ca_file = %q\n", ca.CertFile)
	identify := func(c rig.Cert) string {
		return trust + fmt.Sprintf("cert_file = %q\nkey_file = %q", c.CertFile, c.KeyFile)
	}
	for _, c := range []struct{ name, url, wrongURL, right, wrong, cause, step string }{
		{"password", broker.Port.URL(), "", fmt.Sprintf("username = 'me'\npassword_file = %q", file("secret", "hunter2\r\n")), "username = 'me'\npassword = 'hunter3'", "not_authorized", "CONNECT"},
		{"tls", "mqtts://" + secure.Addr(), "", trust, "", "tls", "TLS"},
		{"certificate", "mqtts://" + mutual.Addr(), "", identify(client), identify(stranger), "tls", "TLS"},
		{"psk", "mqtts://" + psk.Addr(), "", fmt.Sprintf("psk_identity = 'site'\npsk_file = %q", file("key", rig.KeyHex("site"))), fmt.Sprintf("psk_identity = 'site'\npsk = %q", rig.KeyHex("other")), "tls", "TLS"},
		{"ws", "ws://" + ws.Addr(), "ws://" + broker.Port.Addr(), "", "", "websocket", "WebSocket"},
		{"wss", "wss://me:hunter2@" + wss.Addr(), "wss://me:hunter3@" + wss.Addr(), trust + "protocol = '3.1.1'", trust, "not_authorized", "CONNECT"},
		{"proxy", "mqtts://" + secure.Addr(), "", trust + "proxy = 'http://me:hunter2@" + proxy + "'", trust + "proxy = 'http://me:hunter3@" + proxy + "'", "proxy", "proxy"},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := rig.StartGateway(t, rig.GatewayOptions{ID: c.name, Upstream: []string{cmp.Or(c.wrongURL, c.url)}, UpstreamConfig: c.wrong})
			big := mqtt.Message{Topic: "gate/" + c.name, Payload: []byte(strings.Repeat("0123456789", 10_000)), QoS: 1}
			rig.Check(t, g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"}).Publish(big))
			g.WaitStatus("the cause is "+c.cause, func(s rig.Status) bool { return s.Uplink.Cause == c.cause })
			failed := g.Try("check", "--upstream", "--json")
			if !regexp.MustCompile(`"step":\s*"`+c.step+`",\s*"ok":\s*false`).MatchString(failed.Stdout) || failed.Code == 0 {
				t.Errorf("check did not blame %s: %+v", c.step, failed)
			}
			shown := fmt.Sprint(failed, g.Run("status", "--json"))

			g.Options.Upstream, g.Options.UpstreamConfig = []string{c.url}, c.right
			shown += g.Reload()
			if got := heard.Wait(big.Topic, 1)[0]; string(got.Payload) != string(big.Payload) {
				t.Errorf("%d bytes arrived", len(got.Payload))
			}
			since := g.WaitUplink(report.UplinkUp).Uplink.Since
			shown += g.Run("check", "--upstream") + g.Run("status") + g.Output()
			if after := g.Status().Uplink; after.Since != since {
				t.Errorf("check disturbed the session: %+v", after)
			}
			if strings.Contains(shown, "hunter") || strings.Contains(shown, rig.KeyHex("site")) {
				t.Errorf("a secret is shown:\n%s", shown)
			}
		})
	}
	if tunnels.Load() == 0 {
		t.Error("the proxy was bypassed")
	}
}

func TestUplinkObeysAStrictMosquitto(t *testing.T) {
	t.Parallel()
	acl := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "acl"), "topic readwrite gate/d/#\ntopic readwrite pulsegate/#\n")
	for protocol, deadLetters := range map[string]int64{"5": 2, "3.1.1": 1} { // on 3.1.1 it acknowledges what it forbids
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "max_packet_size 2000\nmax_inflight_messages 10\nretain_available false\nacl_file " + acl})
			heard := broker.Record("gate/d/#")
			g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: fmt.Sprintf("protocol = %q\nno_retain = %t", protocol, protocol != "5")})
			device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d", Window: 100})
			for n := range 300 {
				switch n {
				case 100:
					rig.Check(t, device.Send(mqtt.Message{Topic: "gate/d/big", Payload: make([]byte, 3000), QoS: 1}))
				case 200:
					rig.Check(t, device.Send(mqtt.Message{Topic: "gate/forbidden", QoS: 1}))
				}
				rig.Check(t, device.Send(mqtt.Message{Topic: "gate/d/n", Payload: fmt.Append(nil, n), QoS: 1, Retain: n == 50}))
			}
			rig.Check(t, device.Drain())
			status := g.WaitStatus("it drains", func(s rig.Status) bool { return s.Buffer.Messages == 0 })
			heard.WaitFor("gate/d/n", func(m rig.Received) bool { return string(m.Payload) == "299" })
			uplinkInOrder(t, heard.Messages("gate/d/n"), 300)
			if status.Buffer.DeadLetters != deadLetters {
				t.Errorf("%d dead letters", status.Buffer.DeadLetters)
			}
		})
	}
}

func TestUplinkCommandsWaitThroughAnOutageAndRunOnce(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
			link, events := rig.NewProxy(t, broker.Port.Addr()), broker.Record("pulsegate/gw/events")
			operator := broker.Endpoint().Connect(t, mqtt.Options{ClientID: "operator"})
			command := func(device, text string, retain bool) {
				rig.Check(t, operator.Publish(mqtt.Message{Topic: "pulsegate/gw/cmd/" + device + "/do", Payload: []byte(text), QoS: 1, Retain: retain}))
			}
			command("nobody", "hello", true)
			g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL()}, UpstreamConfig: fmt.Sprintf("protocol = %q", protocol)})
			session := mqtt.Options{ClientID: "d", Persistent: true}
			device := g.Endpoint(g.Plain).Connect(t, session)
			rig.Check(t, device.Subscribe("cmd/d/#", 1))
			rig.Check(t, device.Disconnect())
			undelivered := func(m rig.Received) bool {
				return rig.Decode[rig.Event](t, m.Payload).Type == report.CommandUndelivered
			}
			events.WaitFor("#", undelivered)

			link.Cut()
			g.WaitUplink(report.UplinkDown)
			command("d", "first", true)
			command("d", strings.Repeat("x", 300_000), false)
			command("d", "second", false)
			link.Restore()
			events.WaitFor("#", func(m rig.Received) bool { return rig.Decode[rig.Event](t, m.Payload).Cause == "too_large" })
			g.Stop()
			g.Start()
			g.WaitUplink(report.UplinkUp)

			device = g.Endpoint(g.Plain).Connect(t, session)
			for _, want := range []string{"first", "second", "third"} {
				if want == "third" {
					command("d", want, false)
				}
				if m, err := device.Next(); err != nil || string(m.Payload) != want {
					t.Fatalf("got %.20q, %v; want %s", m.Payload, err, want)
				}
			}
		})
	}
}

func TestUplinkClonedGatewaysAreDiagnosed(t *testing.T) {
	t.Parallel()
	for program, protocol := range map[string]string{rig.Mosquitto20: "5", rig.MosquittoDebian: "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			broker := rig.StartMosquitto(t, rig.MosquittoOptions{Program: program})
			heard := broker.Record("pulsegate/gw/status")
			options := rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: fmt.Sprintf("protocol = %q", protocol)}
			a, b := rig.StartGateway(t, options), rig.StartGateway(t, options)
			rig.Eventually(t, "both warn, and one yields", func() bool {
				first, second := a.Status(), b.Status()
				return first.Warns("duplicate_id") && second.Warns("duplicate_id") && first.Uplink.Cause+second.Uplink.Cause == "duplicate_id"
			})
			heard.WaitFor("#", func(m rig.Received) bool { return strings.Contains(string(m.Payload), "duplicate_id") })
			if n := strings.Count(broker.Output(), " as pulsegate-gw "); n > 8 {
				t.Errorf("it took %d connections", n)
			}
		})
	}
}

// uplinkExample returns the first block in this language under a heading of a manual page.
func uplinkExample(t *testing.T, page, heading, language string) string {
	text, err := os.ReadFile(filepath.Join(rig.Root(t), "docs", page))
	rig.Check(t, err)
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	_, block, _ := strings.Cut(section, "```"+language+"\n")
	example, _, found := strings.Cut(block, "```")
	if !found {
		t.Fatalf("%s has no %s under %q", page, language, heading)
	}
	return example
}

func TestUplinkBatchIsReadByTheManualsPython(t *testing.T) {
	t.Parallel()
	program := uplinkExample(t, "formats.md", "batch", "python")
	if lines := strings.Count(program, "\n"); lines > 10 {
		t.Errorf("it has %d lines", lines)
	}
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: uplinkExample(t, "cloud.md", "Mosquitto", "text")})
	heard := broker.Record("pulsegate/gw/batch")
	g := rig.StartGateway(t, rig.GatewayOptions{UpstreamConfig: "format = 'batch'"})
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"})
	for i, payload := range []string{"one\n", "\x00\xff", ""} {
		rig.Check(t, device.Publish(mqtt.Message{Topic: fmt.Sprint("gate/d/", i%2), Payload: []byte(payload), QoS: 1}))
	}
	g.Options.Upstream = []string{broker.Port.URL()}
	g.Reload()
	got := rig.Must(t, rig.Cmd{Stdin: strings.NewReader(string(heard.Wait("#", 1)[0].Payload)), Args: []string{"python3", "-c", program + `
import sys, time
for id, ms, topic, payload in unpack(sys.stdin.buffer.read()):
    print(id.split(":")[1], abs(ms / 1000 - time.time()) < 300, topic, payload)`}})
	if want := "1 True gate/d/0 b'one\\n'\n2 True gate/d/1 b'\\x00\\xff'\n3 True gate/d/0 b''\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
