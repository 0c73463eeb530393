package edge

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestBadFirstPackets(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for name, c := range map[string]struct{ packet, answer string }{
		"not CONNECT":                {"c0 00", ""},
		"flags in the header":        {"11 0d 0004'MQTT' 04 02 0000 0001'a'", ""},
		"wrong protocol name":        {"10 0b 0002'hj' 04 02 0000 0001'a'", ""},
		"unknown level":              {"10 0d 0004'MQTT' 06 02 0000 0001'a'", "20 02 00 01"},
		"3.1 by the name of 3.1.1":   {"10 0d 0004'MQTT' 03 02 0000 0001'a'", "20 02 00 01"},
		"reserved flag":              {"10 0d 0004'MQTT' 04 03 0000 0001'a'", ""},
		"reserved flag, 5":           {"10 0e 0004'MQTT' 05 03 0000 00 0001'a'", "20 03 00 81 00"},
		"will QoS with no will":      {"10 0d 0004'MQTT' 04 0a 0000 0001'a'", ""},
		"will retain with no will":   {"10 0d 0004'MQTT' 04 22 0000 0001'a'", ""},
		"will QoS 3":                 {"10 12 0004'MQTT' 04 1e 0000 0001'a' 0001't' 0000", ""},
		"wildcard in the will":       {"10 14 0004'MQTT' 05 06 0000 00 0001'a' 00 0001'#' 0000", "20 03 00 82 00"},
		"password alone":             {"10 10 0004'MQTT' 04 42 0000 0001'a' 0001'p'", ""},
		"user name is not UTF-8":     {"10 10 0004'MQTT' 04 82 0000 0001'a' 0001 ff", ""},
		"bytes after the end":        {"10 0e 0004'MQTT' 04 02 0000 0001'a' 00", ""},
		"NUL in the client id":       {"10 0d 0004'MQTT' 04 02 0000 0001 00", ""},
		"no id for a lasting one":    {"10 0c 0004'MQTT' 04 00 0000 0000", "20 02 00 02"},
		"no id in 3.1":               {"10 0e 0006'MQIsdp' 03 02 0000 0000", "20 02 00 02"},
		"Receive Maximum 0":          {"10 11 0004'MQTT' 05 02 0000 03 21 0000 0001'a'", "20 03 00 82 00"},
		"a property twice":           {"10 14 0004'MQTT' 05 02 0000 06 21 0001 21 0001 0001'a'", "20 03 00 82 00"},
		"another packet's property":  {"10 11 0004'MQTT' 05 02 0000 03 23 0001 0001'a'", "20 03 00 81 00"},
		"an authentication method":   {"10 12 0004'MQTT' 05 02 0000 04 15 0001'x' 0001'a'", "20 03 00 8c 00"},
		"256 MB announced":           {"10 ff ff ff 7f", ""},
		"five bytes of length":       {"10 80 80 80 80 01", ""},
		"a refusal, then a publish":  {"10 0c 0004'MQTT' 04 00 0000 0000 31 04 0001't' 'x'", "20 02 00 02"},
		"a second CONNECT":           {strings.Repeat("10 0d 0004'MQTT' 04 02 0000 0001'a'", 2), "20 02 00 00"},
		"a will for the gateway's $": {"10 17 0004'MQTT' 04 06 0000 0001'a' 0006'$SYS/x' 0000", "20 02 00 05"},
	} {
		t.Run(name, func(t *testing.T) { client{g.raw().Client, t}.write(c.packet).expectEnd(c.answer) })
	}
	equal(t, "retained by a refused client", g.Stats().Retained, 0)
}

func TestUnusualButLegalConnects(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for name, packet := range map[string]string{
		"empty will payload": "10 12 0004'MQTT' 04 06 0000 0001'a' 0001't' 0000",
		"empty password":     "10 12 0004'MQTT' 04 c2 0000 0001'b' 0001'u' 0000",
		"no client id":       "10 0c 0004'MQTT' 04 02 0000 0000",
		"a slash in the id":  "10 0f 0004'MQTT' 04 02 0000 0003'a/b'",
		"keepalive 43691":    "10 0d 0004'MQTT' 04 02 aaab 0001'c'",
		"MQTT 3.1":           "10 0f 0006'MQIsdp' 03 02 003c 0001'd'",
	} {
		t.Run(name, func(t *testing.T) {
			c := client{g.raw().Client, t}.write(packet).read("20 02 00 00")
			g.sync()
			c.write("c0 00").read("d0 00")
		})
	}
}

func TestMQTT31HasNoSessionFlagAndMarksRetries(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	const connect = "10 0f 0006'MQIsdp' 03 00 003c 0001'd'"
	g.raw().write(connect+"8a 06 0001 0001't' 01").read("20 02 00 00", "90 03 0001 01").leave()
	g.v3("p").publish(msg("t", "x", 1))
	g.raw().write(connect).read("20 02 00 00", "32 06 0001't' 0001 'x'")
}

func TestMQTT31IsHeldToItsOwnLooserRules(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.raw().write("10 0f 0006'MQIsdp' 03 eb 0000 0001'a'").read("20 02 00 00").
		write("80 06 0001 0001'w' 00").read("90 03 0001 00").
		write("34 05 0001't' 0002  60 02 0002  c2 00").read("50 02 0002", "70 02 0002", "d0 00")
	g.raw().write("10 18 0006'MQIsdp' 03 e6 0000 0001'b' 0001'w' 0001'x' 0001'u'").read("20 02 00 00").crash()
	g.v3("s").subscribe("w", 0).expect("x")
}

func TestPacketsMayArriveByteByByte(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.raw()
	for _, b := range unhex("10 0d 0004'MQTT' 04 02 0000 0001'a' 32 06 0001't' 0007 'x'") {
		must(c.Conn.Write([]byte{b}))
		g.sync()
	}
	c.read("20 02 00 00", "40 02 0007")
}

func TestConnackStatesTheLimits(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxMessage: 5000, SessionExpiry: time.Hour}))
	c := g.connect(mqtt.Options{V5: true, Properties: number(mqtt.SessionExpiry, 0xffffffff)})
	for id, want := range map[byte]uint32{
		mqtt.MaximumPacketSize: 5000, mqtt.ReceiveMaximum: session.MaxInFlight, mqtt.TopicAliasMaximum: maxAliases, mqtt.SessionExpiry: 3600,
	} {
		got, _ := c.Connack.Number(id)
		equal(t, fmt.Sprint("property ", id), got, want)
	}
	if id := c.Connack.Text(mqtt.AssignedClientID); !strings.HasPrefix(id, "auto-") || len(id) > 23 {
		t.Fatalf("assigned client id %q", id)
	}
}

func TestProtocolErrorsEndTheConnection(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for name, c := range map[string]struct{ packet, reason string }{
		"packet type 0":              {"00 00", "81"},
		"a server's packet":          {"d0 00", "82"},
		"AUTH":                       {"f0 00", "82"},
		"PINGREQ with a body":        {"c0 01 00", "81"},
		"a padded length":            {"c0 80 00", "81"},
		"QoS 3":                      {"36 06 0001't' 0001 00", "81"},
		"DUP at QoS 0":               {"38 04 0001't' 00", "81"},
		"packet id 0":                {"32 06 0001't' 0000 00", "82"},
		"no topic":                   {"30 03 0000 00", "82"},
		"wildcard in a topic":        {"30 04 0001'+' 00", "82"},
		"surrogate in a topic":       {"30 06 0003 eda080 00", "81"},
		"control in a topic":         {"30 04 0001 0a 00", "81"},
		"no property length":         {"30 03 0001't'", "81"},
		"a property overruns":        {"30 08 0001't' 02 23 0001 00", "81"},
		"alias 0":                    {"30 07 0001't' 03 23 0000", "94"},
		"alias too high":             {"30 07 0001't' 03 23 ffff", "94"},
		"unknown alias":              {"32 08 0000 0001 03 23 0001", "82"},
		"a subscription id":          {"30 06 0001't' 02 0b 01", "82"},
		"wildcard response topic":    {"30 08 0001't' 04 08 0001'#'", "82"},
		"payload format 2":           {"30 06 0001't' 02 01 02", "82"},
		"too large":                  {"30 81 80 10", "95"},
		"PUBREL flags":               {"60 02 0001", "81"},
		"a made-up reason":           {"40 03 0001 77", "82"},
		"SUBSCRIBE flags":            {"80 07 0001 00 0001't' 00", "81"},
		"no filter":                  {"82 03 0001 00", "82"},
		"a filter with no options":   {"82 06 0001 00 0001't'", "81"},
		"reserved options":           {"82 07 0001 00 0001't' 40", "81"},
		"retain handling 3":          {"82 07 0001 00 0001't' 30", "82"},
		"subscription QoS 3":         {"82 07 0001 00 0001't' 03", "82"},
		"subscription id 0":          {"82 09 0001 02 0b 00 0001't' 00", "82"},
		"a/b#":                       {"82 0a 0001 00 0004'a/b#' 00", "81"},
		"a+/b":                       {"82 0a 0001 00 0004'a+/b' 00", "81"},
		"an empty filter":            {"82 06 0001 00 0000 00", "81"},
		"a share with no filter":     {"82 0e 0001 00 0008'$share/g' 00", "81"},
		"a share with No Local":      {"82 10 0001 00 000a'$share/g/t' 04", "82"},
		"UNSUBSCRIBE with no filter": {"a2 03 0001 00", "82"},
		"an expiry after none":       {"e0 07 00 05 11 00000001", "82"},
	} {
		t.Run(name, func(t *testing.T) { client{g.v5("c").Client, t}.write(c.packet).expectEnd("e0 02" + c.reason + "00") })
	}
	g.v3("c").write("40 03 0001 00").expectEnd("")
}

func TestTakeoverComesInOrder(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	watcher := g.v3("watcher").subscribe("state", 0)
	will := msg("state", "offline", 0)
	old := g.connect(mqtt.Options{ClientID: "seen", V5: true, Will: &will})
	old.write("30 0c 0005'state' 00 'last'")
	g.v5("seen").publish(msg("state", "online", 0))
	old.expectEnd("e0 02 8e 00")
	watcher.expect("last", "offline", "online")
	equal(t, "observed", g.seen.String(),
		"seen connected; seen published state; seen closed by takeover; seen connected; seen published state; ")
}

func TestSimultaneousConnectsLeaveOne(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	clients := make([]*mqtt.Client, 20)
	var group sync.WaitGroup
	for i := range clients {
		conn := g.dial(openPort)
		group.Go(func() { clients[i], _ = mqtt.Connect(conn, mqtt.Options{ClientID: "same"}) })
	}
	group.Wait()
	alive := 0
	for _, c := range clients {
		if c != nil && c.Ping() == nil {
			alive++
		}
	}
	equal(t, "connections", alive, 1)
}

func TestConnectionLimitIsExact(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxConnections: 5}))
	for i := range 5 {
		g.sync()
		equal(t, fmt.Sprint("warning at ", i), g.warns("connections_high"), i >= 4)
		g.v3(fmt.Sprint(i))
	}
	expectRefusal(t, tryConnect(g.dial(openPort), mqtt.Options{ClientID: "x"}), mqtt.TypeConnack, 3)
	expectRefusal(t, tryConnect(g.dial(openPort), mqtt.Options{ClientID: "x", V5: true}), mqtt.TypeConnack, 0x97)
	g.v3("0").leave() // a connected device may replace itself
	kept := g.v3("x")
	g.reconfigure(func(c *Config) { c.Limits.MaxConnections = 1 })
	check(t, kept.Ping())
}

func TestObserverHearsHowConnectionsEnd(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.v3("seen-polite").leave()
	g.v3("seen-closed").crash()
	reset := g.v3("seen-reset")
	check(t, reset.Conn.(*net.TCPConn).SetLinger(0))
	reset.Close()
	g.v3("seen-rude").write("00 00")
	stays := g.v5("seen-stays")
	g.seen.await(t, "polite closed by disconnect", "closed closed by eof", "reset closed by reset", "rude closed by gateway")
	g.stop()
	stays.expectEnd("e0 02 8b 00")
	g.seen.await(t, "stays closed by shutdown")
}

func TestKeepaliveExpiresAtOneAndAHalf(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	watcher, will := g.v3("watcher").subscribe("will", 0), msg("will", "gone", 0)
	start := time.Now()
	g.connect(mqtt.Options{ClientID: "seen", V5: true, KeepAlive: 1, Will: &will}).expectEnd("e0 02 8d 00")
	if took := time.Since(start); took < 1500*time.Millisecond {
		t.Fatalf("closed after %v", took)
	}
	watcher.expect("gone")
	g.seen.await(t, "closed by keepalive")
}

func TestKeepaliveSurvivesTheGatewaysOwnAbsence(t *testing.T) {
	t.Parallel()
	t.Run("suspended", func(t *testing.T) {
		t.Parallel()
		g := startGateway(t)
		c := g.connect(mqtt.Options{ClientID: "c", KeepAlive: 60})
		g.skip(time.Hour)
		g.time.Step(-24 * time.Hour)
		check(t, c.Ping())
	})
	t.Run("frozen", func(t *testing.T) {
		t.Parallel()
		g := startGateway(t)
		c := g.connect(mqtt.Options{ClientID: "c", KeepAlive: 1})
		g.mu.Lock()
		time.Sleep(1700*time.Millisecond + stallThreshold)
		g.mu.Unlock()
		g.sync()
		check(t, c.Ping())
	})
}

func TestSilentConnectionsTimeOut(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{ConnectTimeout: 200 * time.Millisecond}))
	var silent []client
	for _, c := range []struct {
		port  int
		bytes string
	}{{openPort, ""}, {openPort, "10 7f 00"}, {pskPort, ""}, {pskPort, "16 0301 00ff 01"}} {
		silent = append(silent, g.rawOver(g.dial(c.port)).write(c.bytes))
	}
	for _, c := range silent {
		c.expectEnd("")
	}
	g.awaitNoPending()
}

func TestOnlyMQTT31MaySetFlagsOnConnect(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for flags := range 16 {
		g.raw().write(fmt.Sprintf("1%x 0f 0006'MQIsdp' 03 02 0000 0001'c'", flags)).read("20 02 00 00")
	}
	g.raw().write("12 0d 0004'MQTT' 04 02 0000 0001'c'").expectEnd("")
}
