//go:build system

package system

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// operator manages gateways through a real broker, with a key from ssh-keygen.
type operator struct {
	t      rig.T
	broker *rig.Mosquitto
	key    string
	env    []string
}

func newOperator(t rig.T) *operator {
	return &operator{t: t, broker: rig.StartMosquitto(t, rig.MosquittoOptions{}), key: sshKey(t, "-t", "ed25519", "-N", "")}
}

func sshKey(t rig.T, args ...string) string {
	key := filepath.Join(rig.TempDir(t), "id")
	rig.Run(t, append([]string{"ssh-keygen", "-q", "-C", "alice@laptop", "-f", key}, args...)...)
	return key
}

// manage starts a gateway that the operator may manage, and waits for its hello.
func (o *operator) manage(options rig.GatewayOptions) *rig.Gateway {
	if options.Upstream == nil {
		options.Upstream = []string{o.broker.Port.URL()}
	}
	options.Config += fmt.Sprintf("\n[remote]\nauthorized_keys = %q\n", o.key+".pub")
	g := rig.StartGateway(o.t, options)
	o.broker.Record("pulsegate/"+g.Options.ID+"/remote/hello").Wait("#", 1)
	return g
}

func (o *operator) command(pattern string, args ...string) rig.Cmd {
	line := []string{rig.Binary(o.t), "remote", "--url", o.broker.Port.URL(), "--sign-with", o.key, "--gateway", pattern}
	if !slices.Contains(args, "--wait") {
		line = append(line, "--wait", "30s")
	}
	return rig.Cmd{Env: append([]string{"SSH_AUTH_SOCK="}, o.env...), Args: append(line, args...)}
}

// expect runs a command, and wants its exit code and some of its output.
func (o *operator) expect(code int, pattern, command string, wanted ...string) string {
	o.t.Helper()
	result := rig.Try(o.t, o.command(pattern, strings.Fields(command)...))
	output := result.Stdout + result.Stderr
	if result.Code != code || slices.ContainsFunc(wanted, func(want string) bool { return !strings.Contains(output, want) }) {
		o.t.Fatalf("%s: exit code %d, want %d and %q in:\n%s", command, result.Code, code, wanted, output)
	}
	return result.Stdout
}

func admits(g *rig.Gateway, identity string) bool {
	client, err := g.As(identity).TryConnect(mqtt.Options{ClientID: identity})
	if err == nil {
		_ = client.Disconnect()
	}
	return err == nil
}

func TestRemoteRevokesAcrossAFleetWithOneGatewayOffline(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	both := []string{"pump-3", "valve"}
	online, offline := o.manage(rig.GatewayOptions{ID: "site-1", Identities: both}), o.manage(rig.GatewayOptions{ID: "site-2", Identities: both})
	o.manage(rig.GatewayOptions{ID: "site-3", Identities: []string{"valve"}, UpstreamConfig: "protocol = '3.1.1'\nformat = 'batch'"})
	lab := o.manage(rig.GatewayOptions{ID: "lab", Identities: both})
	traffic := o.broker.Record("pulsegate/#")
	stolen := online.As("pump-3").Connect(t, mqtt.Options{ClientID: "pump-3"})

	o.expect(0, "site-*", "status", "== site-1", "== site-2", "== site-3", "First contact", "open to 1 operator", "All 3 gateways answered")
	offline.Stop()
	o.expect(3, "site-*", "key revoke pump-3 --wait 5s", "Revoked 1 key: pump-3", "No such key here: pump-3", "No answer yet from:\n  site-2  stopped")
	if stolen.Ping() == nil || admits(online, "pump-3") || !admits(online, "valve") || !admits(lab, "pump-3") {
		t.Error("the revocation did not take effect on that key and pattern alone")
	}

	offline.Start()
	event := traffic.WaitFor(report.EventsTopic("site-2"), func(m rig.Received) bool { return strings.Contains(string(m.Payload), "remote_change") })
	if e := rig.Decode[rig.Event](t, event.Payload); !strings.HasPrefix(e.Signer, "alice@laptop (SHA256:") || e.Cause != "done" || admits(offline, "pump-3") {
		t.Errorf("after its return: %+v", e)
	}
	o.expect(0, "site-2", "requests", "done", "key revoke pump-3", "by alice@laptop")

	// The key is given out again, and the broker replays every request to everyone, before and after a restart.
	requests, broker := traffic.Messages("pulsegate/+/remote/request"), o.broker.Endpoint().Connect(t, mqtt.Options{ClientID: "replayer"})
	online.WriteKeys()
	online.Reload()
	for range 2 {
		for _, m := range requests {
			for _, id := range []string{"site-1", "lab"} {
				rig.Check(t, broker.Publish(mqtt.Message{Topic: "pulsegate/" + id + "/remote/request", Payload: m.Payload, QoS: 1}))
			}
		}
		o.expect(0, "[sl]*[1b]", "status") // it is handled after them
		if !admits(online, "pump-3") || !admits(lab, "pump-3") {
			t.Fatal("a replayed or redirected revocation ran")
		}
		online.Kill()
		online.Start()
	}

	o.expect(1, "site-*", "key revoke pmup-3", "no gateway has pmup-3")
	o.expect(1, "plant-*", "status", "no gateway on this broker matches")
	o.expect(3, "site-9", "status --wait 1s", "will not run later")
	o.expect(1, "site-9", "key revoke pump-3 --wait 1s", "will not run later")
	o.expect(2, "site-[", "status", "is not an id, or a pattern")
	o.expect(2, "site-1", "key add pump-4", "`key add` works only on the box")
}

func TestRemoteCommandsPrintAsOnTheBoxAndShowNoSecret(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const password = "upstream-hunter2"
	users := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "passwd"), "")
	for _, user := range []string{"panel", "meter"} {
		rig.Run(t, "mosquitto_passwd", "-b", users, user, "secret")
	}
	port := rig.FreePort(t)
	g := o.manage(rig.GatewayOptions{Identities: []string{"pump-3"}, UpstreamConfig: "username = '{id}'\npassword = '" + password + "'",
		Config: fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'plain'\npassword_file = %q", port.Addr(), users)})
	device := g.As("pump-3").Connect(t, mqtt.Options{ClientID: "pump-3"})
	rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/pump-3/heartbeat", QoS: 1}))
	g.WaitOutput("device online") // the verdict is reported a moment after the heartbeat
	panel := g.Endpoint(port).Connect(t, mqtt.Options{ClientID: "panel", Username: "panel", Password: "secret"})
	g.Options.Config = "[limits]\nmax_message = 'typo-" + password[:8] + "'"
	g.Configure()
	g.Hangup()
	g.WaitOutput("typo-" + password[:8])

	var all string
	for _, step := range [][2]string{
		{"devices", "pump-3"}, {"devices pump-3", "online"}, {"events", "pump-3"}, {"report --since 1h", "pump-3"},
		{"buffer", "== gw"}, {"buffer dead", "There are no"}, {"buffer retry --all", " 0 "}, {"buffer drop --all", " 0 "},
		{"silence pump-* --for 2h --reason service", "pump-*"}, {"silence", "service"},
		{"user revoke panel", "Revoked 1 user: panel"}, {"config", "limits.max_message = '256KiB'"},
		{"devices forget pump-3", "Forgot pump-3"}, {"logs -n 500", "reload refused"},
	} {
		all += o.expect(0, "gw", step[0], step[1])
	}
	if strings.Contains(all, password[:8]) || strings.Contains(all, rig.KeyHex("pump-3")) {
		t.Errorf("a secret in:\n%s", all)
	}
	if left, _ := os.ReadFile(users); panel.Ping() == nil || strings.Contains(string(left), "panel") || !strings.Contains(string(left), "meter") {
		t.Error("the user was not revoked")
	}
	line := rig.Decode[struct {
		Gateway, Result, Key string
		Answer               []json.RawMessage
	}](t, []byte(o.expect(0, "gw", "events --json")))
	if line.Gateway != "gw" || line.Result != "done" || line.Key != "known" || len(line.Answer) < 5 {
		t.Errorf("got %+v", line)
	}
	o.expect(1, "gw", "devices nobody", "no device is named")
	o.expect(2, "gw", "events --follow", "only on the box")
}

func TestRemoteSettingsApplyLiveOutlastARestartAndCannotCutTheBoxOff(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	g := o.manage(rig.GatewayOptions{Identities: []string{"pump-3"}})
	upstream := o.broker.Record("sites/#")
	routes := rig.WriteFile(t, filepath.Join(g.Dir, "routes.toml"), "[[route]]\ndirection = 'up'\nfilter = 'gate/#'\nupstream_prefix = 'sites/{id}/'")
	o.expect(0, "gw", "config set --from "+routes, "sites/{id}/")
	for sent := range 2 {
		rig.Check(t, g.As("pump-3").Connect(t, mqtt.Options{ClientID: "pump-3"}).Publish(mqtt.Message{Topic: "gate/pump-3/flow", QoS: 1}))
		upstream.Wait("sites/gw/gate/pump-3/flow", sent+1)
		g.Reload()
		g.Stop()
		g.Start()
	}
	packageHas(t, g.Run("status"), "differs from the file in route")
	packageHas(t, g.Run("check"), "route is overridden")

	o.expect(1, "gw", "config set limits.max_queued=0", "0 is too little")
	o.expect(1, "gw", "config set limits.memory=500TiB", "limits.memory: it takes a budget")
	o.expect(2, "gw", "config set upstream.urls=[]", "only in the config file")
	o.expect(2, "gw", "config set remote.authorized_keys=x", "only in the config file")
	o.expect(0, "gw", "config set limits.max_message=64 limits.max_connections=1 limits.incoming_rate=1 limits.outgoing_rate=1 access=[]")
	o.expect(0, "gw", "config", "limits.max_message = '64'  # overridden; the file has '256KiB'")
	o.expect(0, "gw", "config unset --all", "limits.max_message: 64 -> 256KiB")
	if status := g.Run("status"); strings.Contains(status, "differs") {
		t.Errorf("overrides are left:\n%s", status)
	}
}

func TestRemoteIsOffByDefaultAndHiddenFromDevices(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	traffic := o.broker.Record("pulsegate/+/remote/#", "pulsegate/+/status", "marker")
	wide := "[[route]]\ndirection = 'both'\nfilter = '#'"
	unmanaged := rig.StartGateway(t, rig.GatewayOptions{ID: "off", Upstream: []string{o.broker.Port.URL()}})
	g := o.manage(rig.GatewayOptions{Config: wide})
	unmanaged.WaitUplink(report.UplinkUp)
	local := rig.Record(t, g.Endpoint(g.Open), "#")

	traffic.Wait(report.StatusTopic("off"), 1)
	o.expect(1, "off", "status --wait 1s", "is off, so the request will not run, at:\n  off  online")
	o.expect(0, "gw", "status")
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "device"})
	for _, topic := range []string{"pulsegate/gw/remote/request", "pulsegate/off/remote/hello", "marker"} {
		rig.Check(t, device.Send(mqtt.Message{Topic: topic, Payload: []byte("from a device")}))
	}
	rig.Check(t, device.Drain())
	traffic.Wait("marker", 1)
	for _, m := range traffic.Messages("pulsegate/+/remote/#") {
		if string(m.Payload) == "from a device" || strings.HasPrefix(m.Topic, "pulsegate/off/") && !strings.HasSuffix(m.Topic, "/request") {
			t.Errorf("upstream: %s %q", m.Topic, m.Payload)
		}
	}
	for _, m := range local.Messages("pulsegate/+/remote/#") {
		if string(m.Payload) != "from a device" {
			t.Errorf("a device saw %s", m.Topic)
		}
	}
	if files, _ := filepath.Glob(unmanaged.StateDir + "/remote*"); len(files) > 0 {
		t.Errorf("a gateway without remote management wrote %v", files)
	}

	// Its hello stays at the broker, and its challenge in known_gateways.
	rig.WriteFile(t, o.key+".pub", "")
	g.Reload()
	traffic.WaitFor(report.StatusTopic("gw"), func(m rig.Received) bool { return !rig.Decode[report.Status](t, m.Payload).Remote })
	o.expect(1, "gw", "key revoke pump-3 --wait 1s", "Remote management is off")
}

func TestRemoteSignsWithEachKindOfKeyAndWithTheAgent(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	g, authorized := o.manage(rig.GatewayOptions{}), o.key+".pub"
	socket := filepath.Join(rig.TempDir(t), "agent")
	rig.Start(t, rig.Cmd{Args: []string{"ssh-agent", "-D", "-a", socket}}).WaitOutput("Agent pid")
	withAgent := []string{"SSH_AUTH_SOCK=" + socket}
	for _, kind := range [][]string{{"-t", "rsa", "-b", "2048"}, {"-t", "ecdsa", "-m", "PEM"}, {"-t", "ed25519"}} {
		key := sshKey(t, append(kind, "-N", "")...)
		o.key, o.env = key, nil
		o.expect(1, "gw", "status", "not in this gateway's remote.authorized_keys")
		rig.Run(t, "cp", key+".pub", authorized)
		g.Reload()
		o.expect(0, "gw", "status")

		o.key, o.env = key+".pub", withAgent
		o.expect(1, "gw", "status", "the agent does not hold it")
		rig.Must(t, rig.Cmd{Env: withAgent, Args: []string{"ssh-add", "-q", key}})
		o.expect(0, "gw", "status")
		rig.Run(t, "ssh-keygen", "-q", "-p", "-P", "", "-N", "a passphrase", "-f", key)
		o.key = key
		o.expect(0, "gw", "status")
	}

	o.env = nil
	typing := o.command("gw", "status")
	typing.Args, typing.Stdin = []string{"script", "-qec", strings.Join(typing.Args, " "), "/dev/null"}, strings.NewReader("a passphrase\n")
	packageHas(t, rig.Must(t, typing), "Passphrase for", "== gw")
}

func TestRemoteCanBeInterruptedWhileTheAgentDoesNotAnswer(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	agent, err := net.Listen("unix", filepath.Join(rig.TempDir(t), "agent"))
	rig.Check(t, err)
	defer agent.Close()
	o.key, o.env = o.key+".pub", []string{"SSH_AUTH_SOCK=" + agent.Addr().String()}
	command := rig.Start(t, o.command("gw", "status"))
	conn, err := agent.Accept()
	rig.Check(t, err)
	defer conn.Close()
	command.Signal(syscall.SIGINT)
	if result := command.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "interrupted") {
		t.Errorf("got %+v", result)
	}
}

func TestRemoteRequestReachesAGatewayWhoseBrokerLostEverything(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	g := o.manage(rig.GatewayOptions{Identities: []string{"pump-3"}})
	o.expect(0, "*", "status")
	g.Stop()
	o.broker.Kill()
	o.broker.Start()
	requests := o.broker.Record("pulsegate/gw/remote/request")
	command := rig.Start(t, o.command("*", "key", "revoke", "pump-3"))
	requests.Wait("#", 1)
	g.Start()
	if result := command.Wait(); result.Code != 0 || admits(g, "pump-3") {
		t.Errorf("got %+v", result)
	}

	g.Stop()
	rig.Run(t, "find", g.StateDir, "-mindepth", "1", "-delete")
	g.WriteKeys()
	hellos := o.broker.Record("pulsegate/gw/remote/hello")
	g.Start()
	hellos.Wait("#", 2)
	o.expect(1, "gw", "key revoke pump-3", "UNVERIFIED")
	o.expect(0, "gw", "status --trust-new-key", "key pinned")
	if output := o.expect(0, "gw", "status"); strings.Contains(output, "UNVERIFIED") {
		t.Error(output)
	}
}

func TestRemoteGoesOnWhileNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	o.manage(rig.GatewayOptions{ID: "early"})
	late := o.manage(rig.GatewayOptions{ID: "late", Identities: []string{"pump-3"}})
	o.expect(0, "*", "status")
	late.Stop()
	// Its challenge changes, so the command has to hear it, and address it again.
	rig.Check(t, os.Remove(filepath.Join(late.StateDir, "remote.json")))
	answers, read := o.broker.Record("pulsegate/early/remote/answer"), filepath.Join(late.Dir, "read")
	const fullPipe = `{ head -c 65536 /dev/zero; "$@"; } | { until [ -e "$0" ]; do sleep 0.1; done; tr -d '\0'; }`
	paged := o.command("*", "key", "revoke", "pump-3")
	paged.Args = append([]string{"sh", "-c", fullPipe, read}, paged.Args...)
	command := rig.Start(t, paged)
	answers.Wait("#", 1)
	late.Start()
	rig.Eventually(t, "the revocation", func() bool { return !admits(late, "pump-3") })
	rig.WriteFile(t, read, "")
	packageHas(t, command.Wait().Stdout, "== late\nRevoked 1 key")
}

// strictBroker closes the connection on a topic or filter. A status or an event that only names it passes.
func strictBroker(t *testing.T, broker *rig.Mosquitto, forbidden string) (url string) {
	var closes atomic.Int64
	t.Cleanup(func() {
		if closes.Load() == 0 {
			t.Errorf("the gateway never used %s", forbidden)
		}
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	serve := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", broker.Port.Addr())
		if err != nil {
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(near, far) }()
		for data := make([]byte, 64<<10); ; {
			n, err := near.Read(data)
			if err != nil {
				return
			}
			if bytes.Contains(data[:n], mqtt.AppendString(nil, forbidden)) {
				closes.Add(1)
				return
			}
			_, _ = far.Write(data[:n])
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return "mqtt://" + listener.Addr().String()
}

func TestRemoteRouteThatTheBrokerClosesOnCanBeUndone(t *testing.T) {
	t.Parallel()
	for direction, forbidden := range map[string]string{"down": "forbidden/x/#", "up": "forbidden/x/1"} {
		t.Run(direction, func(t *testing.T) {
			t.Parallel()
			o := newOperator(t)
			g := o.manage(rig.GatewayOptions{Upstream: []string{strictBroker(t, o.broker, forbidden)}})
			o.expect(0, "gw", "config set route=[{direction='"+direction+"',filter='x/#',upstream_prefix='forbidden/'}]")
			rig.Check(t, g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "device"}).Publish(mqtt.Message{Topic: "x/1", QoS: 1}))
			g.Stop()
			g.Start()
			o.expect(0, "gw", "status")
			o.expect(0, "gw", "config unset route")
		})
	}
}
