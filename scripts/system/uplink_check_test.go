//go:build system

package system

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// checkRoutes returns the outcome of each route, and the exit code.
func checkRoutes(t *testing.T, g *rig.Gateway) string {
	result := g.Try("check", "--upstream", "--json")
	var outcomes []string
	for _, step := range rig.Decode[struct {
		Upstream []struct {
			Topic         string
			OK, Confirmed bool
		}
	}](t, []byte(result.Stdout)).Upstream {
		switch {
		case !step.OK:
			outcomes = append(outcomes, "failed")
		case step.Confirmed:
			outcomes = append(outcomes, "confirmed")
		case step.Topic != "":
			outcomes = append(outcomes, "unconfirmed")
		}
	}
	return fmt.Sprint(outcomes, " ", result.Code)
}

func TestCheckSaysWhichRoutesDeliver(t *testing.T) {
	t.Parallel()
	acl := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "acl"), "topic readwrite pulsegate/#\ntopic readwrite open/#\n")
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "acl_file " + acl})
	var routes string
	for _, filter := range []string{"open/+/temp", "denied/#", "open/exact"} {
		routes += fmt.Sprintf("[[route]]\ndirection = 'up'\nfilter = %q\n", filter)
	}
	if out := rig.NewGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}}).Try("check", "--upstream").Stdout; strings.Contains(out, "for only") {
		t.Errorf("Mosquitto grants any session expiry:\n%s", out)
	}
	for config, want := range map[string]string{
		"protocol = '5'":                       "[confirmed confirmed failed unconfirmed] 1",
		"protocol = '3.1.1'":                   "[confirmed confirmed failed unconfirmed] 1",
		"protocol = '3.1.1'\nformat = 'batch'": "[confirmed confirmed] 0",
	} {
		g := rig.NewGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}, UpstreamConfig: config, Config: routes})
		if got := checkRoutes(t, g); got != want {
			t.Errorf("%s: got %s, want %s", config, got, want)
		}
	}
}

func TestCheckKeepsWaitingCommandsWhenTheBrokerReplacesClientIDs(t *testing.T) {
	t.Parallel()
	for _, program := range []string{rig.Mosquitto20, rig.MosquittoDebian} {
		for _, protocol := range []string{"5", "3.1.1"} {
			t.Run(program+"/"+protocol, func(t *testing.T) {
				t.Parallel()
				port := rig.FreePort(t)
				broker := rig.StartMosquitto(t, rig.MosquittoOptions{Program: program, Config: fmt.Sprintf("listener %v 127.0.0.1\nuse_username_as_clientid true", port)})
				g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{port.URL()}, UpstreamConfig: fmt.Sprintf("username = 'gw'\nprotocol = %q", protocol)})
				cloud := broker.Endpoint().Connect(t, mqtt.Options{ClientID: "cloud"})
				command := func(topic string, n int) {
					rig.Check(t, cloud.Publish(mqtt.Message{Topic: "pulsegate/gw/" + topic, Payload: fmt.Append(nil, n), QoS: 1}))
				}
				device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d", Persistent: true})
				rig.Check(t, device.Subscribe("cmd/d/n", 1))
				device.Close()
				pings := rig.Record(t, g.Endpoint(g.Open), "cmd/ping")
				rig.Eventually(t, "the subscription", func() bool { command("cmd/ping", 0); return len(pings.Messages("#")) > 0 })
				g.Stop()
				for n := range 50 {
					command("cmd/d/n", n)
				}
				for range 2 {
					if out := g.Run("check", "--upstream"); !strings.Contains(out, "already") {
						t.Errorf("it does not say that the session is shared:\n%s", out)
					}
				}
				g.Start()
				device = g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d", Persistent: true})
				for n := range 50 {
					m, err := device.Next()
					if err != nil || string(m.Payload) != fmt.Sprint(n) {
						t.Fatalf("command %d: %q, %v", n, m.Payload, err)
					}
				}
			})
		}
	}
}

func TestALostSessionIsReported(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{broker.Port.URL()}})
	g.WaitUplink(report.UplinkUp)
	g.Stop()
	g.Start()
	g.WaitUplink(report.UplinkUp)
	g.Stop()
	if strings.Contains(g.Output(), "session was lost") {
		t.Errorf("the session was kept:\n%s", g.Output())
	}
	broker.Terminate()
	broker.Start()
	heard := broker.Record("pulsegate/gw/#")
	g.Start()
	heard.WaitFor(report.EventsTopic("gw"), func(m rig.Received) bool { return rig.Decode[rig.Event](t, m.Payload).Type == report.SessionLost })
}

func TestADotInTheIDIsBlamedOnNATS(t *testing.T) {
	t.Parallel()
	host, dir := rig.NewHost(t), rig.TempDir(t)
	config := fmt.Sprintf("server_name: n\nlisten: 127.0.0.1:4222\njetstream { store_dir: %q }\nmqtt { listen: 127.0.0.1:1883 }", dir)
	rig.Start(t, rig.Cmd{Host: host, Args: []string{"nats-server", "-c", rig.WriteFile(t, filepath.Join(dir, "nats.conf"), config)}}).WaitOutput("Server is ready")
	for _, more := range []string{"", "client_id = 'plain'"} {
		g := rig.StartGateway(t, rig.GatewayOptions{ID: "gw.site1", Host: host, Upstream: []string{"mqtt://127.0.0.1"}, UpstreamConfig: more})
		g.WaitStatus("status names the dot", func(s rig.Status) bool { return strings.Contains(fmt.Sprint(s.Uplink.Detail, s.Warnings), "dot") })
		if result := g.Try("check", "--upstream"); result.Code == 0 || !strings.Contains(result.Stderr, "dot") {
			t.Errorf("%+v", result)
		}
		g.Stop()
	}
	g := rig.NewGateway(t, rig.GatewayOptions{Host: host, Upstream: []string{"mqtt://127.0.0.1"}})
	if got, want := checkRoutes(t, g), "[confirmed confirmed unconfirmed] 0"; got != want {
		t.Errorf("with a plain id: got %s, want %s", got, want)
	}
}

func TestCheckIsNotTakenForADuplicateGateway(t *testing.T) {
	t.Parallel()
	port := rig.FreePort(t)
	rig.StartMosquitto(t, rig.MosquittoOptions{Config: fmt.Sprintf("listener %v 127.0.0.1\nuse_username_as_clientid true", port)})
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{port.URL()}, UpstreamConfig: "username = 'gw'"})
	before := g.WaitUplink(report.UplinkUp).Uplink.Since
	g.Run("check", "--upstream")
	after := g.WaitStatus("it is back", func(s rig.Status) bool { return s.Uplink.State == report.UplinkUp && s.Uplink.Since != before })
	if after.Warns("duplicate_id") || strings.Contains(g.Output(), "session was lost") {
		t.Errorf("%+v\n%s", after.Warnings, g.Output())
	}
}
