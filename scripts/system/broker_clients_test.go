//go:build system

package system

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// brokerCLI runs mosquitto_pub and mosquitto_sub with some arguments fixed.
type brokerCLI struct {
	t     *testing.T
	fixed []string
}

func newBrokerCLI(t *testing.T, port rig.Port, more ...string) brokerCLI {
	return brokerCLI{t, append([]string{"-h", "127.0.0.1", "-p", port.String()}, more...)}
}

func brokerPSKCLI(t *testing.T, g *rig.Gateway, identity string, more ...string) brokerCLI {
	return newBrokerCLI(t, g.PSK, append([]string{"--psk-identity", identity, "--psk", rig.KeyHex(identity)}, more...)...)
}

func (c brokerCLI) cmd(program, args string) rig.Cmd {
	return rig.Cmd{Args: slices.Concat([]string{program}, c.fixed, strings.Fields(args))}
}

func (c brokerCLI) pub(args string) { c.t.Helper(); rig.Must(c.t, c.cmd("mosquitto_pub", args)) }

func (c brokerCLI) pubLines(args, lines string) {
	c.t.Helper()
	cmd := c.cmd("mosquitto_pub", "-l "+args)
	cmd.Stdin = strings.NewReader(lines)
	rig.Must(c.t, cmd)
}

func (c brokerCLI) expect(args, want string) {
	c.t.Helper()
	brokerExpectText(c.t, rig.Must(c.t, c.cmd("mosquitto_sub", args)), want)
}

// listen returns once the subscriber has printed ready's retained message.
func (c brokerCLI) listen(args, ready string) *rig.Process {
	c.pub("-q 1 -r -m ready -t " + ready)
	subscriber := rig.Start(c.t, c.cmd("mosquitto_sub", args+" -t "+ready))
	subscriber.WaitOutput("ready")
	return subscriber
}

func brokerExpectText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %d bytes: %.300q\nwant %d bytes: %.300q", len(got), got, len(want), want)
	}
}

func brokerLines(n int) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func brokerEachVersion(t *testing.T, test func(t *testing.T, g *rig.Gateway, version string)) {
	t.Parallel()
	for _, version := range []string{"mqttv31", "mqttv311", "mqttv5"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}}), version)
		})
	}
}

func TestBrokerCarriesEachQoSInOrder(t *testing.T) {
	brokerEachVersion(t, func(t *testing.T, g *rig.Gateway, version string) {
		cli, lines := brokerPSKCLI(t, g, "plc", "-V", version), brokerLines(1000)
		for qos := range 3 {
			subscriber := cli.listen(fmt.Sprintf("-q %d -C 1001 -t gate/plc/+/x/#", qos), "gate/plc/ready")
			cli.pubLines(fmt.Sprintf("-q %d -t gate/plc/a/x", qos), lines)
			brokerExpectText(t, subscriber.Wait().Stdout, "ready\n"+lines)
		}
	})
}

func TestBrokerKeepsSessionsAndRetainedThroughKill(t *testing.T) {
	brokerEachVersion(t, func(t *testing.T, g *rig.Gateway, version string) {
		cli, lines := newBrokerCLI(t, g.Open, "-V", version), brokerLines(300)
		const session = "-c -i reader -q 2 "
		cli.expect(session+"-E -t queue/#", "")
		g.Kill()
		g.Start()
		cli.pubLines("-q 1 -t queue/1", lines)
		cli.pubLines("-q 2 -t queue/2", lines)
		cli.pub("-q 1 -r -t state/kept -m on")
		cli.pub("-q 1 -r -t state/cleared -m on")
		cli.pub("-q 1 -r -t state/cleared -n")
		g.Kill()
		g.Start()
		cli.expect(session+"-C 600 -t other", lines+lines)
		cli.pub("-q 1 -r -t state/last -m end")
		cli.expect("-C 2 -F %t=%p,%r -t state/#", "state/kept=on,1\nstate/last=end,1\n")
	})
}

func TestBrokerPublishesTheWillOfAKilledClient(t *testing.T) {
	brokerEachVersion(t, func(t *testing.T, g *rig.Gateway, version string) {
		cli := newBrokerCLI(t, g.Open, "-V", version)
		watcher := cli.listen("-C 2 -t will", "ready")
		cli.pub("-t x -m x --will-topic will --will-payload polite")
		cli.listen("--will-topic will --will-payload killed --will-qos 1", "other").Kill()
		brokerExpectText(t, watcher.Wait().Stdout, "ready\nkilled\n")
	})
}

func TestBrokerRefusalsReachRealClients(t *testing.T) {
	brokerEachVersion(t, func(t *testing.T, g *rig.Gateway, version string) {
		device, open := brokerPSKCLI(t, g, "plc", "-V", version), newBrokerCLI(t, g.Open, "-V", version)
		failure := func(c brokerCLI, program, args string, want ...string) {
			t.Helper()
			said := rig.Try(t, c.cmd(program, args)).Stderr
			if !slices.ContainsFunc(want, func(text string) bool { return strings.Contains(said, text) }) {
				t.Errorf("%s %s said %q, want one of %q", program, args, said, want)
			}
		}
		failure(device, "mosquitto_pub", "-q 1 -t site/alarm -m x", "Not authorized", "connection was lost")
		failure(device, "mosquitto_sub", "-t #", "All subscription requests were denied")
		failure(open, "mosquitto_pub", "-q 1 -t pulsegate/gw/status -m x", "Not authorized", "connection was lost")
		failure(open, "mosquitto_pub", "-i plc -t x -m x", "ot authori")
		g.WaitOutput("[[access]]")

		g.Options.Config = "[limits]\nmax_connections = 1\n[[access]]\ndevices = [\"plc\"]\npublish = [\"site/alarm\"]"
		g.Reload()
		device.pub("-i one -q 1 -r -t site/alarm -m allowed")
		rig.Start(t, open.cmd("mosquitto_sub", "-t site/alarm")).WaitOutput("allowed")
		failure(open, "mosquitto_pub", "-t x -m x", "Quota exceeded", "broker unavailable")
		g.WaitStatus("connections_high", func(s rig.Status) bool { return s.Warns("connections_high") })
	})
}

func TestBrokerSpeaksMQTT5ToMosquittoClients(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{})
	cli := newBrokerCLI(t, g.Open, "-V", "mqttv5")

	subscriber := cli.listen("-C 2 -q 1 -F %p|%C|%R|%D|%P|%S -D subscribe subscription-identifier 42 -t request", "ready")
	cli.pub("-q 1 -t request -m x -D publish content-type text/plain -D publish response-topic answer" +
		" -D publish correlation-data 7 -D publish user-property k v")
	brokerExpectText(t, subscriber.Wait().Stdout, "ready|||||42\nx|text/plain|answer|7|k:v|42\n")

	subscriber = cli.listen("-C 4 -v -t aliased", "ready")
	cli.pubLines("-q 1 -t aliased -D publish topic-alias 1", brokerLines(3))
	brokerExpectText(t, subscriber.Wait().Stdout, "ready ready\naliased 0\naliased 1\naliased 2\n")

	first, second := cli.listen("-C 3 -t $share/g/job", "first"), cli.listen("-C 3 -t $share/g/job", "second")
	cli.pubLines("-q 1 -t job", brokerLines(4))
	brokerExpectText(t, first.Wait().Stdout+second.Wait().Stdout, "ready\n0\n2\nready\n1\n3\n")

	// The delayed will is also the clock for the two expiries, which are shorter.
	cli.expect("-c -i brief -x 1 -E -q 1 -t news", "")
	cli.expect("-c -i patient -x 600 -E -q 1 -t news", "")
	cli.pub("-q 1 -t news -m stale -D publish message-expiry-interval 1")
	cli.pub("-q 1 -t news -m fresh")
	subscriber = cli.listen("-C 2 -t will", "ready")
	cli.listen("-c -i dies -x 600 --will-topic will --will-payload late -D will will-delay-interval 2", "other").Kill()
	brokerExpectText(t, subscriber.Wait().Stdout, "ready\nlate\n")
	cli.expect("-c -i patient -C 1 -t ready", "fresh\n")
	cli.expect("-c -i brief -C 1 -t ready", "ready\n")

	cli.expect("-C 1 -t $SYS/broker/clients/connected", "1\n")
}

func TestBrokerRevokedKeyEndsItsConnection(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc", "pump"}})
	revoked := brokerPSKCLI(t, g, "plc", "-V", "mqttv5").listen("-t cmd/plc/#", "gate/plc/ready")
	kept := brokerPSKCLI(t, g, "pump").listen("-C 2 -t cmd/pump/#", "gate/pump/ready")
	g.Run("key", "revoke", "plc")
	open := newBrokerCLI(t, g.Open)
	open.pub("-q 1 -t cmd/plc/x -m secret")
	open.pub("-q 1 -t cmd/pump/x -m command")
	brokerExpectText(t, kept.Wait().Stdout, "ready\ncommand\n")
	brokerExpectText(t, revoked.Wait().Stdout, "ready\n")
}

func TestBrokerCertificatesNameDevicesAndReload(t *testing.T) {
	t.Parallel()
	ca, next, port := rig.NewCA(t), rig.NewCA(t), rig.FreePort(t)
	listener := func(ca *rig.CA) string {
		server := ca.Issue("localhost", "localhost")
		return fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = \"tls\"\ncert_file = %q\nkey_file = %q\nca_file = %q",
			port.Addr(), server.CertFile, server.KeyFile, ca.CertFile)
	}
	client := func(trusts, issuer *rig.CA) brokerCLI {
		own := issuer.Issue("meter")
		return newBrokerCLI(t, port, "-h", "localhost", "-V", "mqttv5", "--cafile", trusts.CertFile, "--cert", own.CertFile, "--key", own.KeyFile)
	}
	g := rig.StartGateway(t, rig.GatewayOptions{Config: listener(ca)})
	old := client(ca, ca).listen("", "gate/meter/ready")
	if result := rig.Try(t, client(ca, next).cmd("mosquitto_pub", "-q 1 -t gate/meter/x -m x")); result.Code == 0 {
		t.Error("a certificate from another authority was admitted")
	}
	g.Options.Config = listener(next)
	g.Reload()
	old.Wait()
	client(next, next).expect("-C 1 -t gate/meter/ready", "ready\n")
}
