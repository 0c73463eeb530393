//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func wantHeard(t *testing.T, who string, c *mqtt.Client, want ...string) {
	t.Helper()
	if got := heardSoFar(t, c); !slices.Equal(got, want) {
		t.Errorf("%s heard %q, not %q", who, got, want)
	}
}

// A home or small plant: a hub, a fleet of plugs on one user, a wall panel, a
// sensor with a key, and a bridge.
func TestSmallSiteMovesWithNoDeviceTouched(t *testing.T) {
	t.Parallel()
	s, cloud := newMosquittoSite(t), rig.StartMosquitto(t, rig.MosquittoOptions{})
	plain, keyed := sitePort{Port: rig.FreePort(t)}, sitePort{Port: rig.FreePort(t), psk: true}
	secure, web := sitePort{Port: rig.FreePort(t), tls: true}, sitePort{Port: rig.FreePort(t), websocket: true}
	s.writeUsers("users", "hub", "plugs", "panel")
	s.write("keys", rig.KeyFile("tank"))
	s.write("rules", `user hub
topic #
user plugs
topic write tele/#
topic read cmnd/#
user panel
topic read #
topic deny doors/#
pattern own/%u/#
pattern write state/%c
`)
	s.writeConfig("password_file users\nacl_file rules\npsk_file keys\n" + plain.lines() + keyed.lines() + "use_identity_as_username true\n" +
		secure.lines() + web.lines() + "connection up\naddress " + cloud.Port.Addr() + `
topic tele/# out 1 "" site-7/
topic z2m/# out 1 "" site-7/
topic z2m/+/set in 1 "" site-7/
topic twin/# both 1 "" site-7/
`)
	publish := func(c *mqtt.Client, topic, payload string, retain bool) {
		t.Helper()
		rig.Check(t, c.Publish(mqtt.Message{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: retain}))
	}
	old := s.startMosquitto(rig.MosquittoDebian)
	publish(s.logIn(plain, "hub", "hub"), "scenes/evening", "dim", true)
	g, notes := s.migrate("--retained-from", plain.URL(), "-u", "hub", "-P", "pw-hub")
	old.Kill()
	if !strings.Contains(notes, "Copied 1 retained message") {
		t.Errorf("the notes are:\n%s", notes)
	}
	remote := cloud.Endpoint().Connect(t, mqtt.Options{ClientID: "app"})
	publish(remote, "site-7/twin/setpoint", "21", true)
	above := cloud.Record("site-7/#")
	g.Start()

	hub := s.logIn(secure, "hub", "hub")
	rig.Check(t, hub.Subscribe("twin/#", 0))
	if m, err := hub.Next(); err != nil || string(m.Payload) != "21" {
		t.Fatalf("the setpoint: %q, %v", m.Payload, err)
	}
	panel := s.logIn(web, "panel", "panel")
	rig.Check(t, panel.Subscribe("scenes/#", 0))
	wantHeard(t, "a late subscriber", panel, "scenes/evening=dim (retained)")
	panel = s.logIn(web, "panel", "panel")
	rig.Check(t, panel.Subscribe("+/+/#", 0x00))
	tank, err := s.connect(keyed, "tank", mqtt.Options{ClientID: "t"})
	rig.Check(t, err)
	plug := s.logIn(plain, "plugs", "hall/plug-1")
	rig.Check(t, plug.Subscribe("#", 0))
	publish(plug, "tele/plug-1", "on", false)
	publish(plug, "doors/front", "forged", false)
	publish(plug, "state/hall/plug-1", "up", false)
	publish(tank, "own/tank/level", "80", false)
	publish(hub, "doors/front", "open", false)
	publish(hub, "cmnd/plug-1", "off", false)
	publish(hub, "z2m/devices", strings.Repeat("x", 400_000), false)
	if got := above.Wait("site-7/z2m/devices", 1); len(got[0].Payload) != 400_000 {
		t.Errorf("%d bytes went up", len(got[0].Payload))
	}
	wantHeard(t, "the plug", plug, "cmnd/plug-1=off")
	heard := slices.DeleteFunc(heardSoFar(t, panel), func(line string) bool { return strings.HasSuffix(line, "(retained)") })
	if want := []string{"tele/plug-1=on", "state/hall/plug-1=up", "own/tank/level=80", "cmnd/plug-1=off", "z2m/devices=" + strings.Repeat("x", 40)}; !slices.Equal(heard, want) {
		t.Errorf("the panel heard %q", heard)
	}
	for _, port := range []sitePort{plain, secure, web} {
		for _, o := range []mqtt.Options{{ClientID: "x"}, {ClientID: "x", Username: "hub", Password: "pw-plugs"}} {
			if _, err := s.connect(port, "", o); err == nil {
				t.Errorf("%+v admits %+v", port, o)
			}
		}
	}

	// Devices on one user have verdicts of their own.
	for _, id := range []string{"plug-2", "hall/plug-3"} {
		c, err := s.connect(plain, "", mqtt.Options{ClientID: id, Username: "plugs", Password: "pw-plugs", KeepAlive: 60, Will: &mqtt.Message{Topic: "tele/lwt"}})
		rig.Check(t, err)
		rig.Check(t, c.Subscribe("cmnd/#", 0))
	}
	rig.Eventually(t, "a verdict for each plug", func() bool {
		devices := g.Devices()
		return devices["plug-2"].State == report.Online && devices["hall%2Fplug-3"].State == report.Online
	})
}

// There are more than Mosquitto queues, and more than the default limits hold.
func TestManyRetainedMessagesAreCopiedOnce(t *testing.T) {
	t.Parallel()
	const count, size = 1100, 16 << 10
	s, port := newMosquittoSite(t), sitePort{Port: rig.FreePort(t)}
	endpoint := rig.Endpoint{Address: port.Addr()}
	s.writeConfig("allow_anonymous true\n" + port.lines())
	old := s.startMosquitto(rig.Mosquitto20)
	c := endpoint.Connect(t, mqtt.Options{ClientID: "c", Window: 20})
	for i := range count {
		rig.Check(t, c.Send(mqtt.Message{Topic: fmt.Sprint("state/", i), Payload: make([]byte, size), QoS: 1, Retain: true}))
	}
	rig.Check(t, c.Drain())
	g, notes := s.migrate("--retained-from", port.URL())
	old.Kill()
	if !strings.Contains(notes, "Copied 1,100 retained messages") {
		t.Fatal(notes)
	}
	g.Start()
	g.WaitOutput("took over the retained messages")
	rig.Check(t, endpoint.Connect(t, mqtt.Options{ClientID: "c"}).Publish(mqtt.Message{Topic: "state/0", QoS: 1, Retain: true}))
	g.Kill()
	g.Start()
	kept := rig.Record(t, endpoint, "state/#")
	kept.Wait("#", count-1)
	if len(kept.Messages("state/0")) > 0 {
		t.Error("a restart brought a copied value back")
	}
}

func TestSecondMigrationEndsTheUsersThatMosquittoDropped(t *testing.T) {
	t.Parallel()
	s, port := newMosquittoSite(t), sitePort{Port: rig.FreePort(t)}
	s.writeUsers("users", "hub", "stolen")
	s.writeConfig("password_file users\n" + port.lines())
	g, _ := s.migrate()
	g.Start()
	connect := func(user string) *mqtt.Client {
		return g.Endpoint(port.Port).Connect(t, mqtt.Options{ClientID: user, Username: user, Password: "pw-" + user})
	}
	hub, stolen := connect("hub"), connect("stolen")
	rig.Run(t, "mosquitto_passwd", "-D", s.path("users"), "stolen")
	result := g.Try("migrate", s.path("mosquitto.conf"), "--id", "site-7", "--state-dir", g.StateDir)
	if result.Code != 0 || stolen.Ping() == nil || !strings.Contains(result.Stderr, "in force") || !strings.Contains(result.Stderr, "stolen") {
		t.Errorf("the dropped user is still served, or no note says so: %+v", result)
	}
	rig.Check(t, hub.Ping())
}

func TestMigrationGivesTheServiceWhatItCannotRead(t *testing.T) {
	t.Parallel()
	const service = 65534
	s, port := newMosquittoSite(t), sitePort{Port: rig.FreePort(t), tls: true}
	s.writeUsers("users", "hub")
	s.writeConfig("password_file users\n" + port.lines())
	stateDir := rig.TempDir(t)
	rig.Check(t, os.Chown(stateDir, service, service))
	config := rig.Run(t, rig.Binary(t), "migrate", s.path("mosquitto.conf"), "--id", "site-7", "--state-dir", stateDir)
	for _, name := range []string{"users", "server.key"} {
		var file unix.Stat_t
		path := filepath.Join(stateDir, name)
		if err := unix.Stat(path, &file); err != nil || file.Uid != service || file.Mode&0o777 != 0o600 || !strings.Contains(config, path) {
			t.Errorf("%s: owner %d, mode %o, %v; the config is\n%s", name, file.Uid, file.Mode, err, config)
		}
	}
}

func TestUserCommandsTakeEffectAtOnce(t *testing.T) {
	t.Parallel()
	port, open := rig.FreePort(t), rig.FreePort(t)
	g := rig.NewGateway(t, rig.GatewayOptions{Config: fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'plain'\npassword_file = 'users'", port.Addr())})
	if result := g.Try("check"); result.Code == 0 || !strings.Contains(result.Stderr, "pulsegate user add") {
		t.Errorf("check with no file: %+v", result)
	}
	add := func(args ...string) mqtt.Options {
		made := rig.Decode[struct{ User, Password string }](t, []byte(g.Run(append([]string{"user", "add", "--json"}, args...)...)))
		return mqtt.Options{ClientID: "c", Username: made.User, Password: made.Password}
	}
	pump := add("pump")
	g.Start()
	chosen := g.Command("user", "add", "hub", "--password-stdin")
	chosen.Stdin = strings.NewReader("pass word\r\n")
	rig.Must(t, chosen)
	hub := g.Endpoint(port).Connect(t, mqtt.Options{ClientID: "c", Username: "hub", Password: "pass word"})
	first := g.Endpoint(port).Connect(t, pump)
	rig.Check(t, first.Publish(mqtt.Message{Topic: "gate/pump/heartbeat", QoS: 1}))

	// Mosquitto reads what the command writes.
	users := filepath.Join(g.Dir, "users")
	rig.StartMosquitto(t, rig.MosquittoOptions{Config: "password_file " + users}).Endpoint().Connect(t, pump)

	if g.Try("user", "add", "pump").Code == 0 || g.Try("user", "revoke", "hub", "nobody").Code == 0 {
		t.Error("a mistake was carried out")
	}
	renewed := add("pump", "--replace")
	if _, err := g.Endpoint(port).TryConnect(pump); err == nil || first.Ping() == nil {
		t.Error("the old password still works")
	}
	second := g.Endpoint(port).Connect(t, renewed)
	rig.Check(t, hub.Ping())
	g.Run("user", "revoke", "pump", "hub")
	if _, err := g.Endpoint(port).TryConnect(renewed); err == nil || second.Ping() == nil || hub.Ping() == nil {
		t.Error("a revoked user still works")
	}
	if list := g.Run("user", "list", "--json"); strings.TrimSpace(list) != "[]" || strings.Contains(g.Output(), pump.Password) {
		t.Errorf("the list is %s, or the log has a password", list)
	}
	if info, err := os.Stat(users); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file: %v, %v", info, err)
	}

	// Only a listener beyond loopback warns. The namespace keeps it off this machine's network.
	exposed := rig.StartGateway(t, rig.GatewayOptions{Host: rig.NewHost(t), Config: fmt.Sprintf("[[listener]]\naddress = ':%s'\nsecurity = 'plain'", open)})
	if g.Status().Warns("open_listener") || !exposed.Status().Warns("open_listener") || !strings.Contains(g.Run("check"), "admits anyone") {
		t.Error("open listeners are not reported as they should be")
	}
}

func TestBrowserReachesOnlyTheWebSocketsThatItShould(t *testing.T) {
	t.Parallel()
	host, closed, listed, guarded := rig.NewHost(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	g := rig.NewGateway(t, rig.GatewayOptions{Host: host})
	pages := "http://" + servePage(t, host)
	for port, more := range map[rig.Port]string{closed: "", listed: fmt.Sprintf("origins = [%q]", pages), guarded: "password_file = 'users'"} {
		g.Options.Config += fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'plain'\nwebsocket = true\naccess = 'all'\n%s\n", port.Addr(), more)
	}
	g.Configure()
	password := rig.Decode[struct{ Password string }](t, []byte(g.Run("user", "add", "panel", "--json"))).Password
	g.Start()

	// The page logs in, subscribes to "t", and reports the size of what it published there.
	const roundTrip = `new Promise((done) => {
		const text = (s) => [0, s.length, ...new TextEncoder().encode(s)], packet = (first, body) => new Uint8Array([first, body.length, ...body]);
		const socket = new WebSocket("ws://%s/mqtt", "mqtt");
		let received = 0;
		socket.binaryType = "arraybuffer";
		socket.onerror = () => done("refused");
		socket.onmessage = (m) => { received += m.data.byteLength; if (received > 100000) socket.close(); };
		socket.onclose = (e) => done(socket.protocol + " " + received + " " + e.wasClean);
		socket.onopen = () => {
			socket.send(packet(0x10, [...text("MQTT"), 4, 0xc2, 0, 60, ...text("page"), ...text("panel"), ...text(%q)]));
			socket.send(packet(0x82, [0, 1, ...text("t"), 0]));
			socket.send(new Uint8Array([0x30, 0xa3, 0x8d, 0x06, ...text("t")]));
			socket.send(new Uint8Array(100000));
		};
	})`
	browser := pageOpenBrowser(t, host)
	browser.visit(pages)
	browser.await("location.origin", pages)
	const whole = "mqtt 100016 true" // with CONNACK, SUBACK and the PUBLISH's header
	for port, want := range map[rig.Port]string{closed: "refused", listed: whole, guarded: whole} {
		if got := browser.eval(fmt.Sprintf(roundTrip, port.Addr(), password)); got != want {
			t.Errorf("port %s: %q, not %q", port, got, want)
		}
	}
	g.WaitOutput("refused a web page")
}

// servePage returns the address of an empty web page on a host.
func servePage(t *testing.T, host *rig.Host) string {
	port := rig.FreePort(t)
	server := rig.Start(t, rig.Cmd{Host: host, Dir: rig.TempDir(t), Args: []string{"python3", "-u", "-m", "http.server", "--bind", "127.0.0.1", port.String()}})
	server.WaitOutput("Serving HTTP")
	return port.Addr()
}
