package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	sharedIdentity = "fleet"
	sharedUser     = "sensors"
	password       = "one for the whole fleet"
)

// site is a gateway with every way in, its upstream, and a monitor there.
type site struct {
	t        rig.T
	gateway  *rig.Gateway
	upstream *rig.Mosquitto
	link     *rig.Proxy
	monitor  *rig.Process

	logins, webSocket         rig.Port
	operatorKey, monitorState string
	tables                    string // of the config, which no reload changes
}

func startSite(t rig.T, fleet *rig.Fleet) *site {
	dir := rig.TempDir(t)
	s := &site{
		t: t, upstream: rig.StartMosquitto(t, rig.MosquittoOptions{}), logins: rig.FreePort(t), webSocket: rig.FreePort(t),
		operatorKey: filepath.Join(dir, "id"), monitorState: filepath.Join(dir, "monitor.db"),
	}
	s.link = rig.NewProxy(t, s.upstream.Port.Addr())
	s.link.SetRTT(40 * time.Millisecond)
	rig.Follow(t, s.upstream.Endpoint(), "gate/#", fleet.Note)
	rig.Follow(t, s.upstream.Endpoint(), "pulsegate/+/events", func(m mqtt.Message) { checkEvent(t, m) })
	s.monitor = rig.Start(t, rig.Cmd{
		Args: []string{rig.Binary(t), "monitor", "--url", s.upstream.Port.URL(), "--state", s.monitorState},
		Env:  []string{"RUNTIME_DIRECTORY=" + dir},
	})

	rig.Run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", s.operatorKey)
	s.tables = fmt.Sprintf("[remote]\nauthorized_keys = %q\n", s.operatorKey+".pub")
	for _, port := range []rig.Port{s.logins, s.webSocket} {
		s.tables += fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'plain'\nwebsocket = %t\npassword_file = %q\n",
			port.Addr(), port == s.webSocket, filepath.Join(dir, "users"))
	}
	options := rig.GatewayOptions{
		Upstream: []string{s.link.Port.URL()}, HTTP: true, Config: s.tables,
		Identities: []string{hostileName, valveName}, Shared: []string{sharedIdentity, sharedUser},
	}
	for i, d := range fleet.Devices {
		if kindOf(i).login == ownKey {
			options.Identities = append(options.Identities, d.Beats.Device)
		}
	}
	s.gateway = rig.NewGateway(t, options)
	addUser := s.gateway.Command("user", "add", sharedUser, "--password-stdin")
	addUser.Stdin = strings.NewReader(password)
	rig.Must(t, addUser)
	s.gateway.Start()
	return s
}

// remote runs a command on the gateway by way of the upstream.
func (s *site) remote(wait time.Duration, args ...string) rig.Result {
	line := []string{
		rig.Binary(s.t), "remote", "--url", s.upstream.Port.URL(), "--sign-with", s.operatorKey,
		"--gateway", s.gateway.Options.ID, "--wait", wait.String(),
	}
	return rig.Try(s.t, rig.Cmd{Args: append(line, args...), Env: []string{"SSH_AUTH_SOCK="}})
}
