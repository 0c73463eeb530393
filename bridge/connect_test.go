package bridge

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestAutoFindsTheNewestProtocol(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		connect func(*mock.Conn) mock.Answer
		want    string
	}{
		"refuses 5 in 3.1.1":  {func(c *mock.Conn) mock.Answer { return when(c.V5, 1) }, "3.1.1"},
		"refuses 5 in 5":      {func(c *mock.Conn) mock.Answer { return when(c.V5, 0x84) }, "3.1.1"},
		"closes on 5":         {func(c *mock.Conn) mock.Answer { return when(c.V5, mock.Close) }, "3.1.1"},
		"closes as it starts": {func(c *mock.Conn) mock.Answer { return when(c.Number == 1, mock.Close) }, "5"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Config{}, mock.Start(t, mock.Script{Connect: c.connect}).Address).start()
			f.waitUp()
			equal(t, "protocol", f.Uplink().Protocol, c.want)
			equal(t, "warns", f.warning(status.NoTimestamps) != "", c.want != "5")
		})
	}
}

func connacks(answer mock.Answer) mock.Script {
	return mock.Script{Connect: func(*mock.Conn) mock.Answer { return answer }}
}

func TestCausesAreSpecificAndHoldNoSecret(t *testing.T) {
	t.Parallel()
	http := mock.Script{Connect: func(c *mock.Conn) mock.Answer {
		c.Raw([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
		return mock.Close
	}}
	for _, c := range []struct {
		protocol dial.Protocol
		script   mock.Script
		want     dial.Cause
	}{
		{dial.MQTT5, connacks(0x86), dial.NotAuthorized}, {dial.MQTT311, connacks(5), dial.NotAuthorized}, {dial.MQTT5, connacks(0x89), dial.Rejected},
		{dial.MQTT5, connacks(1), dial.NotMQTT}, {dial.Auto, http, dial.NotMQTT}, {dial.Auto, connacks(mock.Close), dial.Closed},
		{dial.Auto, mock.Script{Connack: mqtt.Properties{}.WithNumber(mqtt.MaximumQoS, 0)}, dial.Rejected},
	} {
		broker := mock.Start(t, c.script)
		f := newFixture(t, Config{Protocol: c.protocol, Username: "other", Password: "hunter1"}, "mqtt://me:hunter2@"+broker.Address).start()
		f.waitDown(c.want)
		if shown := fmt.Sprint(f.Uplink(), f.Warnings(), f.output()); strings.Contains(shown, "hunter") {
			t.Errorf("a password is shown: %s", shown)
		}
		if connect := broker.Log().Conns[0].Connect; !bytes.HasSuffix(connect, []byte("\x00\x02me\x00\x07hunter2")) {
			t.Errorf("CONNECT is %q", connect)
		}
		f.close()
	}
	newFixture(t, Config{}, rig.FreePort(t).Addr()).start().waitDown(dial.Refused)
}

// secureBroker returns the URL of a broker behind TLS, and the authority that vouches for it.
func secureBroker(t *testing.T, server *tls.Config) (url string, authority []byte) {
	ca := rig.NewCA(t)
	server.Certificates = []tls.Certificate{ca.Issue("broker", "127.0.0.1").Certificate}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	must(t, err)
	return "mqtts://" + mock.Serve(t, listener, mock.Script{}).Address, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate.Certificate[0]})
}

func TestBootIn1970SaysWhyTLSFailsAndConnectsOnceTheClockIsSet(t *testing.T) {
	t.Parallel()
	url, ca := secureBroker(t, &tls.Config{})
	f := bootFixture(t, t.TempDir(), clocktest.Boot(1, time.Unix(0, 0)), 0, Config{TLS: dial.TLS{CA: ca}, MaxBackoff: time.Hour}, url)
	f.env.timing.firstRetry = time.Hour
	f.start().waitDown(dial.ClockNotSet)
	if detail := f.Uplink().Detail; !strings.Contains(detail, "1970-01-01") {
		t.Errorf("detail: %s", detail)
	}
	eventually(t, "it connects long before its next retry", func() bool {
		f.source.Step(time.Since(f.source.Read().Wall) + time.Duration(time.Now().Second()%2)*time.Second)
		f.clock.Refresh()
		return f.Stats().Connections > 0
	})
}

func TestCheckNamesTheStepThatFails(t *testing.T) {
	t.Parallel()
	good, ca := secureBroker(t, &tls.Config{NextProtos: []string{"x-amzn-mqtt-ca"}})
	strict, strictCA := secureBroker(t, &tls.Config{ClientAuth: tls.RequireAnyClientCert})
	plain := mock.Start(t, mock.Script{})
	for _, c := range []struct {
		url  string
		tls  dial.TLS
		want string
	}{
		{plain.Address, dial.TLS{}, "DNS TCP CONNECT"},
		{good, dial.TLS{CA: ca, ALPN: []string{"x-amzn-mqtt-ca"}}, "DNS TCP TLS CONNECT"},
		{good, dial.TLS{CA: ca, ALPN: []string{"other"}}, "DNS TCP TLS!"},
		{good, dial.TLS{CA: ca, ServerName: "other.invalid"}, "DNS TCP TLS!"},
		{good, dial.TLS{CA: strictCA}, "DNS TCP TLS!"},
		{strict, dial.TLS{CA: strictCA}, "DNS TCP TLS TLS!"},
		{rig.FreePort(t).Addr(), dial.TLS{}, "DNS TCP!"},
		{net.JoinHostPort("2001:db8::1", "1883"), dial.TLS{}, "DNS TCP!"}, // the test's network has no route there
		{mock.Start(t, connacks(0x87)).Address, dial.TLS{}, "DNS TCP CONNECT!"},
	} {
		var steps []string
		f := newFixture(t, Config{TLS: c.tls}, c.url)
		err := Check(t.Context(), f.config, f.network, f.clock, func(s Step) {
			if s.Topic != "" {
				return
			}
			steps = append(steps, s.Name)
			if s.Err != nil {
				steps[len(steps)-1] += "!"
			}
		})
		equal(t, c.url, []any{strings.Join(steps, " "), err != nil}, []any{c.want, strings.HasSuffix(c.want, "!")})
	}
	if conn := plain.Last(); !conn.Clean || !bytes.HasSuffix(conn.Connect, []byte("pulsegate-gw-check")) {
		t.Errorf("the check could disturb the gateway's session: %q", conn.Connect)
	}
}
