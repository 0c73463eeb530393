package edge

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// withUsers adds extraPort, where each user's password is "pw-" and its name.
func withUsers(l Listener, rules ...Rule) func(*gateway) {
	return func(g *gateway) {
		l.Address, l.Users = "127.0.0.1:0", login.Users{}
		for _, user := range []string{"ann", "bob", "fleet"} {
			l.Users[user] = must(login.NewHash("pw-"+user, 1))
		}
		g.config.Listeners, g.config.Access = append(g.config.Listeners, l), rules
		g.config.Shared = append(g.config.Shared, "fleet")
	}
}

func as(user, clientID string) mqtt.Options {
	return mqtt.Options{ClientID: clientID, Username: user, Password: "pw-" + user, V5: true, Timeout: testTimeout}
}

func (g *gateway) logIn(o mqtt.Options) client { return g.connectOver(g.dial(extraPort), o) }

func (g *gateway) changeUsers(change func(login.Users)) {
	g.reconfigure(func(c *Config) {
		c.Listeners[extraPort].Users = maps.Clone(c.Listeners[extraPort].Users)
		change(c.Listeners[extraPort].Users)
	})
}

func TestPasswordsAdmitAndNameDevices(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain}))
	for _, o := range []mqtt.Options{
		{ClientID: "c"}, {ClientID: "c", Username: "ann"}, {ClientID: "c", Username: "ann", Password: "pw-bob"},
		{ClientID: "c", Username: "eve", Password: "pw-ann"},
		{ClientID: "ann", Username: "fleet", Password: "pw-fleet"}, // that name has a password of its own
	} {
		expectRefusal(t, tryConnect(g.dial(extraPort), o), mqtt.TypeConnack, 5)
	}
	ann := g.logIn(as("ann", "plug-1")).publish(msg("gate/ann/x", "", 1))
	expectRefusal(t, ann.Publish(msg("gate/plug-1/x", "", 1)), mqtt.TypePuback, 0x87)
	g.logIn(as("fleet", "plug-1")).publish(msg("gate/plug-1/x", "", 1))
	check(t, ann.Ping())

	// MQTT 3.1, as ann with the client id "c", with a publish in the same write.
	g.rawOver(g.dial(extraPort)).
		write("10 1c 0006 4d5149736470 03 c2 0000 0001 63 0003 616e6e 0006 70772d616e6e  32 0c 0008 676174652f616e6e 0001").
		read("20 02 00 00", "40 02 0001")
}

func TestUsersCannotReachEachOthersSessions(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, Access: access.All, Anonymous: true}))
	lasting := func(o mqtt.Options) client { o.Persistent = true; return g.logIn(o) }
	lasting(as("ann", "same")).subscribe("t", 1).leave()
	g.v3("publisher").publish(msg("t", "ann's", 1))
	g.restart()
	equal(t, "bob resumes it", lasting(as("bob", "same")).SessionPresent, false)
	equal(t, "an anonymous client resumes it", lasting(mqtt.Options{ClientID: "same"}).SessionPresent, false)
	lasting(as("ann", "same")).expect("ann's")
	expectRefusal(t, tryConnect(g.dial(extraPort), mqtt.Options{ClientID: "c", Username: "eve"}), mqtt.TypeConnack, 5)
}

func TestRevokedUserIsCutOffWithoutItsWill(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, Access: access.All, Anonymous: true}))
	watcher := g.v3("watcher").subscribe("will", 1)
	withWill := as("ann", "a")
	withWill.Will = new(msg("will", "gone", 1))
	ann, bob, nobody := g.logIn(withWill), g.logIn(as("bob", "b")), g.logIn(mqtt.Options{ClientID: "n", V5: true})
	g.changeUsers(func(users login.Users) { users["ann"] = must(login.NewHash("new", 1)) })
	ann.expectEnd("e0 02 87 00")
	expectRefusal(t, tryConnect(g.dial(extraPort), as("ann", "a")), mqtt.TypeConnack, 0x87)
	watcher.expectNothing()
	g.reconfigure(func(c *Config) { c.Listeners[extraPort].Anonymous = false })
	nobody.expectEnd("e0 02 87 00")
	check(t, bob.Ping())
}

func TestGuessesHoldUpNobodyElseAndARevocationOvertakesALogin(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain}))
	send := func(password string) client {
		c, o := g.rawOver(g.dialFrom("127.0.0.2", extraPort)), as("ann", "c")
		o.Password, o.V5 = password, false
		c.WritePacket(mqtt.TypeConnect, o.ConnectBody())
		check(t, c.Flush())
		return c
	}
	awaitWaiting := func(n int) {
		eventually(t, "the attempts to be read", func() bool {
			return g.inspect(func() bool {
				unread := 0
				for _, c := range g.conns.byFD {
					if c != nil && c.phase == awaitingConnect && c.login == nil {
						unread++
					}
				}
				return unread == 0 && g.admission.Counts().Pending >= n
			})
		})
	}
	for i := range 200 {
		send(fmt.Sprint(i))
	}
	awaitWaiting(100)
	g.logIn(as("ann", "elsewhere")).publish(msg("gate/ann/x", "", 1))
	g.connectOver(g.dialFrom("127.0.0.2", extraPort), as("bob", "neighbour"))
	awaitWaiting(100)

	// The answer is in the mailbox, or on its way, when the user goes.
	right := send("pw-ann")
	g.sync()
	g.changeUsers(func(users login.Users) { delete(users, "ann") })
	right.readToEnd()
	g.waitConnections(1)
}

func TestDeliveriesAreFilteredByUser(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, Access: access.Rules},
		Rule{Users: []string{"ann"}, Subscribe: []string{"#"}, Deny: []string{"locks/#"}},
		Rule{Users: []string{"bob"}, Subscribe: []string{"locks/#"}},
	))
	lasting := as("ann", "a")
	lasting.Persistent = true
	publisher := g.v3("publisher").publish(retainedMsg("locks/back", "kept secret", 1), retainedMsg("lamps/hall", "kept", 1))
	ann := g.logIn(lasting).subscribe("#", 1).expect("kept")
	publisher.publish(msg("locks/front", "secret", 1), msg("locks/front", "secret", 0), msg("lamps/hall", "live", 1))
	ann.expect("live").leave()
	g.restart()
	g.v3("publisher").publish(msg("locks/front", "secret", 1), msg("lamps/hall", "queued", 1))
	g.logIn(lasting).expect("queued").expectNothing()

	// A shared subscription passes over a member who may not read the message.
	member, other := g.logIn(as("ann", "m")).subscribe("$share/g/locks/#", 1), g.logIn(as("bob", "b")).subscribe("$share/g/locks/#", 1)
	g.v3("publisher").publish(msg("locks/a", "1", 1), msg("locks/a", "2", 1))
	other.expect("1", "2")
	member.expectNothing()
}

func TestUnderRulesARefusalDoesNotCutOffAnOldClient(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, Access: access.Rules}, Rule{Publish: []string{"tele/{client_id}"}}))
	watcher := g.v3("watcher").subscribe("+/+", 2)
	o := as("ann", "plug")
	o.V5, o.Will = false, new(msg("stat/plug", "will", 1))
	g.logIn(o).publish(msg("stat/plug", "no", 1), msg("stat/plug", "no", 2), msg("tele/plug", "yes", 1)).crash()
	g.waitConnections(1)
	watcher.expect("yes").expectNothing()
	equal(t, "refusals", g.Stats().AccessRefusals, 3)
}

func upgrade(t *testing.T, conn net.Conn, header http.Header) (net.Conn, error) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	socket, _, err := websocket.Dial(t.Context(), "ws://127.0.0.1/", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, HTTPHeader: header})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = socket.CloseNow() })
	return websocket.NetConn(context.Background(), socket, websocket.MessageBinary), nil
}

func TestWebSocketOverTLSWithPasswords(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	server := &tls.Config{Certificates: []tls.Certificate{ca.Issue("gw", "127.0.0.1").Certificate}}
	g := startGateway(t, withUsers(Listener{Security: TLS, TLS: server, WebSocket: true}))
	dial := func() (net.Conn, error) {
		secured := tls.Client(g.dial(extraPort), &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1"})
		return upgrade(t, secured, http.Header{"Origin": {"https://elsewhere.example"}})
	}
	expectRefusal(t, tryConnect(must(dial()), mqtt.Options{ClientID: "c"}), mqtt.TypeConnack, 5)
	large := strings.Repeat("x", 200_000)
	ann := g.connectOver(must(dial()), as("ann", "c")).subscribe("gate/ann/#", 1).publish(msg("gate/ann/x", large, 1)).expect(large)
	g.connectOver(must(dial()), as("bob", "left open at the stop"))

	g.reconfigure(func(c *Config) { c.Listeners[extraPort].Anonymous = true })
	check(t, ann.Ping())
	if _, err := dial(); err == nil {
		t.Error("a foreign page reaches a listener that needs no password")
	}
	g.changeUsers(func(users login.Users) { delete(users, "ann") })
	ann.expectEnd("e0 02 87 00")
}

func TestWebSocketPingIsAnsweredBehindALargeMessage(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) {
		g.config.Listeners = append(g.config.Listeners, Listener{Address: "127.0.0.1:0", Security: Plain, Access: access.All, WebSocket: true})
	})
	socket := g.dial(extraPort)
	g.connectOver(must(upgrade(t, socket, nil)), mqtt.Options{ClientID: "slow"}).subscribe("image", 0)
	for camera := g.v3("camera"); g.used(ledger.Output) == 0; {
		camera.publish(msg("image", strings.Repeat("x", 100_000), 0))
	}
	must(socket.Write(unhex("89 82 00000000 'hi'  82 82 00000000 e000"))) // a ping, and DISCONNECT
	g.waitConnections(1)
	if rest := must(io.ReadAll(socket)); !bytes.Contains(rest, unhex("8a 02 'hi'")) {
		t.Error("no pong came")
	}
}

func TestDevicesOnASharedCertificateAreToldApart(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	g := startGateway(t, func(g *gateway) {
		server := &tls.Config{Certificates: []tls.Certificate{ca.Issue("gw", "127.0.0.1").Certificate}, ClientCAs: ca.Pool}
		g.config.Listeners = append(g.config.Listeners, Listener{Address: "127.0.0.1:0", Security: TLS, TLS: server})
		g.config.Shared = []string{"factory"}
	})
	factory := &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{ca.Issue("factory").Certificate}}
	dial := func() net.Conn { return tls.Client(g.dial(extraPort), factory) }
	g.connectOver(dial(), mqtt.Options{ClientID: "meter-1"}).publish(msg("gate/meter-1/x", "", 1))
	again := g.connectOver(dial(), mqtt.Options{ClientID: "meter-1", V5: true})
	expectRefusal(t, tryConnect(dial(), mqtt.Options{ClientID: "plc"}), mqtt.TypeConnack, 5)
	g.reconfigure(func(*Config) {})
	check(t, again.Ping())
	g.reconfigure(func(c *Config) { c.Shared = nil })
	again.expectEnd("e0 02 87 00")
}

func TestWrongKindOfClientIsNamedInTheLog(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, WebSocket: true}))
	_, err := upgrade(t, g.dial(openPort), nil)
	if err == nil || tryConnect(g.dial(extraPort), as("ann", "c")) == nil {
		t.Fatal("admitted")
	}
	g.log.await(t, "websocket = true", "does not speak WebSocket")
}

func TestWebSocketPongsDoNotPileUpBeforeConnect(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withUsers(Listener{Security: Plain, WebSocket: true}))
	socket := g.dial(extraPort)
	must(upgrade(t, socket, nil))
	pings := bytes.Repeat(append(unhex("89 fd 00000000"), make([]byte, 125)...), 1000)
	for range 400 {
		if _, err := socket.Write(pings); err != nil {
			break
		}
		if held := g.used(ledger.Memory); held > 1<<20 {
			t.Fatalf("a client that has not logged in holds %d bytes", held)
		}
	}
	g.log.await(t, "does not read")
}
