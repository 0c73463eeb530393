//go:build system

package system

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// mosquittoSite is the folder of a Mosquitto that is to be migrated. Its
// listeners are on loopback, and each user's password is "pw-" and its name.
type mosquittoSite struct {
	t   testing.TB
	dir string
	ca  *rig.CA
}

func newMosquittoSite(t testing.TB) *mosquittoSite {
	s := &mosquittoSite{t: t, dir: rig.TempDir(t), ca: rig.NewCA(t)}
	server := s.ca.Issue("gateway", "127.0.0.1")
	for name, source := range map[string]string{"ca.crt": s.ca.CertFile, "server.crt": server.CertFile, "server.key": server.KeyFile} {
		rig.Check(t, os.Symlink(source, s.path(name)))
	}
	return s
}

func (s *mosquittoSite) path(name string) string { return filepath.Join(s.dir, name) }

func (s *mosquittoSite) write(name, text string) {
	rig.Check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	rig.WriteFile(s.t, s.path(name), text)
}

func (s *mosquittoSite) writeConfig(text string) {
	me, err := user.Current()
	rig.Check(s.t, err)
	s.write("mosquitto.conf", "user "+me.Username+"\nset_tcp_nodelay true\n"+text)
}

// writeUsers has the real mosquitto_passwd hash them, in each of its ways in turn.
func (s *mosquittoSite) writeUsers(name string, users ...string) {
	s.write(name, "")
	for i, user := range users {
		rig.Run(s.t, "mosquitto_passwd", "-H", []string{"sha512-pbkdf2", "sha512"}[i%2], "-b", s.path(name), user, "pw-"+user)
	}
}

func (s *mosquittoSite) startMosquitto(program string) *rig.Process {
	p := rig.Start(s.t, rig.Cmd{Dir: s.dir, Args: []string{program, "-c", "mosquitto.conf"}})
	p.WaitOutput(" running\n")
	return p
}

// migrate returns a gateway that has the printed config and has not started, and the notes.
func (s *mosquittoSite) migrate(flags ...string) (*rig.Gateway, string) {
	s.t.Helper()
	g := rig.NewGateway(s.t, rig.GatewayOptions{ID: "site-7"})
	result := g.Try(append([]string{"migrate", s.path("mosquitto.conf"), "--id", "site-7", "--state-dir", g.StateDir}, flags...)...)
	if result.Code != 0 {
		s.t.Fatalf("migrate: %s", result.Stderr)
	}
	rig.WriteFile(s.t, g.Config, result.Stdout)
	return g, result.Stderr
}

// sitePort is a listener, as its clients see it.
type sitePort struct {
	rig.Port
	psk, tls, websocket bool
}

// lines returns what opens the listener in a mosquitto.conf.
func (p sitePort) lines() string {
	text := fmt.Sprintf("listener %s 127.0.0.1\n", p.Port)
	if p.psk {
		text += "psk_hint site\n"
	}
	if p.tls {
		text += "certfile server.crt\nkeyfile server.key\n"
	}
	if p.websocket {
		text += "protocol websockets\nsocket_domain ipv4\n"
	}
	return text
}

// connect proves identity with its key or a certificate, if it is not empty.
func (s *mosquittoSite) connect(p sitePort, identity string, o mqtt.Options) (*mqtt.Client, error) {
	endpoint := rig.Endpoint{Address: p.Addr()}
	if p.psk {
		endpoint.Identity = identity
	}
	conn, err := endpoint.Dial()
	if err != nil {
		return nil, err
	}
	raw := conn
	s.t.Cleanup(func() { _ = raw.Close() })
	if p.tls {
		config := &tls.Config{RootCAs: s.ca.Pool, ServerName: "127.0.0.1"}
		if identity != "" {
			config.Certificates = []tls.Certificate{s.ca.Issue(identity).Certificate}
		}
		conn = tls.Client(conn, config)
	}
	if p.websocket {
		conn, err = rig.UpgradeToWebSocket(conn, p.Addr())
		if err != nil {
			return nil, err
		}
	}
	return mqtt.Connect(conn, o)
}

func (s *mosquittoSite) logIn(p sitePort, user, clientID string) *mqtt.Client {
	s.t.Helper()
	c, err := s.connect(p, "", mqtt.Options{ClientID: clientID, Username: user, Password: "pw-" + user})
	rig.Check(s.t, err)
	return c
}

// heardSoFar closes c, and returns all that the broker had sent it at QoS 0,
// less the gateway's own reports.
func heardSoFar(t testing.TB, c *mqtt.Client) (heard []string) {
	t.Helper()
	rig.Check(t, c.Ping())
	rig.Check(t, c.Ping()) // a retained message may follow the first answer
	_ = c.Close()
	for m, err := c.Next(); err == nil; m, err = c.Next() {
		if !strings.HasPrefix(m.Topic, "pulsegate/") {
			heard = append(heard, describeHeard(m))
		}
	}
	return heard
}

func describeHeard(m mqtt.Message) string {
	if m.Retain {
		return fmt.Sprintf("%s=%.40s (retained)", m.Topic, m.Payload)
	}
	return fmt.Sprintf("%s=%.40s", m.Topic, m.Payload)
}
