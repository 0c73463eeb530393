package edge

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func (g *gateway) device(identity, clientID string) client {
	g.t.Helper()
	return g.connectOver(g.dialPSK(identity), mqtt.Options{ClientID: clientID, V5: true})
}

func TestDevicesKeepToTheirOwnTopics(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	spy := g.v3("spy").subscribe("#", 0)
	for name, c := range map[string]client{
		"plc":   g.device("plc", "any/id"),
		"phone": g.device("apm", "phone"),
		"app":   g.connectOver(g.dial(confinedPort), mqtt.Options{ClientID: "app", V5: true}),
	} {
		for _, topic := range []string{"gate/pump/x", "gate/" + name + "x/x", "cmd/" + name + "/x", "gate"} {
			expectRefusal(t, c.Publish(retainedMsg(topic, "forbidden", 1)), mqtt.TypePuback, 0x87)
			expectRefusal(t, c.Publish(msg(topic, "forbidden", 2)), mqtt.TypePubrec, 0x87)
			c.publish(msg(topic, "forbidden", 0))
		}
		for _, filter := range []string{"#", "gate/#", "gate/+/x", "cmd/pump/#", "$share/g/gate/pump/#", "$SYS/#", "pulsegate/#"} {
			expectRefusal(t, c.Subscribe(filter, 0), mqtt.TypeSuback, 0x87)
		}
		c.subscribe("cmd/"+name+"/#", 0).subscribe("$share/g/gate/"+name+"/+", 0).publish(msg("gate/"+name+"/x", "own", 1))
		spy.expect("own")
	}
	equal(t, "backlog", g.backlog(), []string{"own", "own", "own"})
	g.log.await(t, `device=plc action=publish topic=gate/pump/x allow_with="[[access]] devices = [\"plc\"] publish = [\"gate/pump/x\"]"`)
	if strings.Contains(g.log.String(), "forbidden") {
		t.Fatal("a payload is in the log")
	}
}

func TestAliasesAndWillsAreAuthorised(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.device("plc", "c").write("32 11 0009'gate/pump' 0001 03 23 0001  32 08 0000 0002 03 23 0001").read("40 03 0001 87", "40 03 0002 87")
	will := msg("gate/pump/state", "offline", 0)
	expectRefusal(t, tryConnect(g.dialPSK("plc"), mqtt.Options{ClientID: "c", V5: true, Will: &will}), mqtt.TypeConnack, 0x87)
	g.connectOver(g.dialPSK("plc"), mqtt.Options{ClientID: "c"}).write("32 0d 0009'gate/pump' 0001").expectEnd("")
	equal(t, "backlog", g.backlog(), nil)
}

func TestNobodyPublishesInTheGatewaysName(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.Access = []Rule{{Publish: []string{"#", "$SYS/#"}}} })
	for _, c := range []client{g.v5("open"), g.device("plc", "c")} {
		for _, topic := range []string{"pulsegate/gw/status", "pulsegate/gw/devices/plc", "pulsegate/gw/cmd/x", "$SYS/broker/uptime"} {
			expectRefusal(t, c.Publish(msg(topic, "", 1)), mqtt.TypePuback, 0x87)
		}
		c.publish(msg("pulsegate/downstream/status", "", 1))
	}
}

func TestNamesCannotBeBorrowedOrStretched(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.Keys["a/b"] = keyOf("a/b") })
	plc := g.device("plc", "plc")
	for _, conn := range []net.Conn{g.dialPSK("apm"), g.dial(openPort), g.dial(confinedPort)} {
		expectRefusal(t, tryConnect(conn, mqtt.Options{ClientID: "plc"}), mqtt.TypeConnack, 5)
	}
	for _, id := range []string{"+", "#", "a\nb", strings.Repeat("x", maxNameLength+1)} {
		expectRefusal(t, tryConnect(g.dialPSK("apm"), mqtt.Options{ClientID: id, V5: true}), mqtt.TypeConnack, 0x85)
	}
	g.device("a/b", "c").publish(msg("gate/a%2Fb/heartbeat", "", 1))
	expectRefusal(t, tryConnect(g.dialPSK("apm"), mqtt.Options{ClientID: "a%2Fb"}), mqtt.TypeConnack, 5)
	stretched := g.connectOver(g.dialPSK("apm"), mqtt.Options{ClientID: "plc/x", V5: true})
	expectRefusal(t, stretched.Publish(msg("gate/plc/x/y", "", 1)), mqtt.TypePuback, 0x87)
	g.device("pump", "plc") // the same client id is another session
	check(t, plc.Ping())
}

func TestSharedIdentitiesAreOneGroup(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{ClientID: "phone", Persistent: true}
	g.connectOver(g.dialPSK("apm"), options)
	equal(t, "present under the next key", g.connectOver(g.dialPSK("apm2"), options).SessionPresent, true)
}

func TestLogNamesKeysSharedForAFleetOnOneIdentity(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.device("plc", "phone-1").publish(msg("gate/phone-1/heartbeat", "", 0))
	g.log.await(t, "keys.shared")
}

func TestKeyChangesEndOnlyTheirConnections(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		identity string
		change   func(*Config)
	}{
		"revoked":          {"plc", func(c *Config) { delete(c.Keys, "plc") }},
		"replaced":         {"plc", func(c *Config) { c.Keys["plc"] = keyOf("new") }},
		"no longer shared": {"apm", func(c *Config) { c.Shared = nil }},
		"name gets a key":  {"apm", func(c *Config) { c.Keys["c"] = keyOf("c") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t, func(g *gateway) { g.config.Access = []Rule{{Publish: []string{"gate/will"}}} })
			will := msg("gate/will", "not trusted", 1)
			ends, stays := g.connectOver(g.dialPSK(c.identity), mqtt.Options{ClientID: "c", V5: true, Will: &will}), g.device("pump", "c")
			g.sync()
			g.time.Skip(time.Minute) // since the loop last read the clock
			g.reconfigure(func(config *Config) {
				config.Keys = maps.Clone(config.Keys)
				c.change(config)
			})
			ends.expectEnd("e0 02 87 00")
			check(t, stays.Ping())
			equal(t, "backlog", g.backlog(), nil)
		})
	}
}

func TestKeyRevokedBetweenHandshakeAndConnect(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	conn := g.dialPSK("plc")
	must(conn.Write(unhex("10 0d")))
	g.reconfigure(func(c *Config) { c.Keys = nil })
	_, _ = conn.Write(unhex("0004'MQTT' 04 02 0000 0001'a'"))
	if header, _, err := g.rawOver(conn).ReadPacket(); err == nil {
		t.Fatalf("answered with %#x", header)
	}
}

func TestNarrowedAccessAppliesToWhatExists(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) {
		g.config.Access = []Rule{{Devices: []string{"p*"}, Publish: []string{"site/{device}"}, Subscribe: []string{"site/#"}}}
	})
	options := mqtt.Options{ClientID: "c", Persistent: true}
	g.connectOver(g.dialPSK("pump"), options).subscribe("site/#", 1).subscribe("cmd/pump/#", 1).leave()
	live := g.device("plc", "c").subscribe("site/+", 1).publish(msg("site/plc", "allowed", 1)).expect("allowed")
	g.reconfigure(func(c *Config) { c.Access = nil })
	expectRefusal(t, live.Publish(msg("site/plc", "", 1)), mqtt.TypePuback, 0x87)
	g.v3("p").publish(msg("site/x", "secret", 1), msg("cmd/pump/x", "own", 1))
	live.expectNothing()
	g.connectOver(g.dialPSK("pump"), options).expect("own").expectNothing()
}

func TestSessionFromAnOpenListenerLeaksNothingToAConfinedOne(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	logger := g.connect(mqtt.Options{ClientID: "logger", Persistent: true, ManualAck: true}).subscribe("#", 1)
	p := g.v3("p").publish(msg("gate/plc/x", "in flight", 1))
	logger.expect("in flight").leave()
	p.publish(msg("gate/plc/x", "queued", 1))
	thief := g.connectOver(g.dial(confinedPort), mqtt.Options{ClientID: "logger", Persistent: true})
	p.publish(msg("gate/plc/x", "live", 1))
	thief.expectNothing()
}

func TestSharedKeyCannotTouchALocalProgramsSession(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("logger").subscribe("#", 1).leave()
	g.v3("p").publish(msg("t", "queued", 1))
	g.restart()
	g.device("apm", "logger")
	g.persistent("logger").expect("queued")
}

func TestRevocationCancelsADelayedWill(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for _, identity := range []string{"plc", "pump"} {
		will, options := msg("gate/"+identity+"/will", identity, 1), lasting("c", 9999)
		will.Properties, options.Will = number(mqtt.WillDelay, 1800), &will
		g.connectOver(g.dialPSK(identity), options).write("e0 01 04").readToEnd()
	}
	g.restart()
	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"plc": keyOf("replaced"), "pump": keyOf("pump")} })
	g.skip(time.Hour)
	equal(t, "wills", g.backlog(), []string{"pump"})
}

func TestCertificatesNameDevicesAndCanBeWithdrawn(t *testing.T) {
	t.Parallel()
	ca, other := rig.NewCA(t), rig.NewCA(t)
	server := []tls.Certificate{ca.Issue("gw", "127.0.0.1").Certificate}
	g := startGateway(t, func(g *gateway) {
		g.config.Listeners = append(g.config.Listeners,
			Listener{Address: "127.0.0.1:0", Security: TLS, TLS: &tls.Config{Certificates: server, ClientCAs: ca.Pool}})
	})
	dial := func(certificates ...tls.Certificate) net.Conn {
		return tls.Client(g.dial(extraPort), &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1", Certificates: certificates})
	}
	options := mqtt.Options{ClientID: "c", V5: true}
	for name, conn := range map[string]net.Conn{
		"no": dial(), "a stranger's": dial(other.Issue("meter").Certificate), "a nameless": dial(ca.Issue("").Certificate),
	} {
		if tryConnect(conn, options) == nil {
			t.Fatalf("admitted with %s certificate", name)
		}
	}
	namesake := g.device("apm", "meter")
	large := strings.Repeat("x", 200_000)
	meter, valve := g.connectOver(dial(ca.Issue("meter").Certificate), options), g.connectOver(dial(ca.Issue("", "valve").Certificate), options)
	namesake.expectEnd("e0 02 87 00")
	meter.subscribe("gate/meter/#", 1).publish(msg("gate/meter/x", large, 1)).expect(large)
	expectRefusal(t, meter.Publish(msg("gate/c/x", "", 1)), mqtt.TypePuback, 0x87)
	expectRefusal(t, tryConnect(g.dialPSK("apm"), mqtt.Options{ClientID: "meter"}), mqtt.TypeConnack, 5)

	trust := func(pool *x509.CertPool, verify func(tls.ConnectionState) error) {
		g.reconfigure(func(c *Config) {
			c.Listeners[extraPort].TLS = &tls.Config{Certificates: server, ClientCAs: pool, VerifyConnection: verify}
		})
	}
	trust(ca.Pool, func(state tls.ConnectionState) error {
		if state.VerifiedChains[0][0].Subject.CommonName == "meter" {
			return errors.New("revoked")
		}
		return nil
	})
	meter.expectEnd("e0 02 87 00")
	valve.publish(msg("gate/valve/x", "", 1))
	trust(other.Pool, nil)
	valve.expectEnd("e0 02 87 00")
	g.connectOver(dial(other.Issue("meter").Certificate), options)
}

func TestUnsafeListenersAreRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	deps := Deps{Store: g.store, Clock: clock.New(g.time), Log: g.options.Log, Observer: g}
	for _, l := range []Listener{{Security: "pks"}, {Security: TLS}, {Security: TLS, TLS: &tls.Config{}}} {
		if _, err := New(Config{Listeners: []Listener{l}}, deps); err == nil {
			t.Errorf("accepted %+v", l)
		}
	}
	b := must(New(Config{Listeners: []Listener{{Address: "127.0.0.1:0"}, {Address: g.Addrs()[0].String()}}}, deps))
	if err := b.Listen(); err == nil || len(b.Addrs()) > 0 {
		t.Fatalf("with one port taken: error %v, ports %v", err, b.Addrs())
	}
}
