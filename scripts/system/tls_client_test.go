//go:build system

package system

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func tlsClientConfig() *tlspsk.Config {
	return &tlspsk.Config{Identity: tlsDevice, PSK: rig.Key(tlsDevice), MinVersion: tls.VersionTLS10}
}

// tlsDial waits for a server to listen, and returns our client.
func tlsDial(t *testing.T, port rig.Port, config *tlspsk.Config) *tlspsk.Conn {
	t.Helper()
	var raw net.Conn
	rig.Eventually(t, "the server to listen", func() bool {
		raw, _ = net.Dial("tcp", port.Addr())
		return raw != nil
	})
	t.Cleanup(func() { _ = raw.Close() })
	rig.Check(t, raw.SetDeadline(time.Now().Add(rig.Patience)))
	return tlspsk.Client(raw, config)
}

func tlsOpenSSLServer(port rig.Port, args ...string) []string {
	return append([]string{"openssl", "s_server", "-accept", port.Addr(), "-nocert", "-psk", rig.KeyHex(tlsDevice)}, args...)
}

func tlsCarry(t *testing.T, from, to net.Conn, payload []byte) {
	t.Helper()
	rig.Check(t, to.SetReadDeadline(time.Now().Add(rig.Patience)))
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(payload)
		written <- err
	}()
	got := make([]byte, len(payload))
	_, err := io.ReadFull(to, got)
	rig.Check(t, errors.Join(err, <-written))
	if !bytes.Equal(got, payload) {
		t.Fatal("the payload changed on its way")
	}
}

func TestTLSOurClientWithOpenSSL(t *testing.T) {
	t.Parallel()
	type server struct {
		name           string
		args           []string
		version, suite uint16
		retry          bool
	}
	servers := []server{
		{name: "retry for P-256", args: []string{"-groups", "P-256"}, version: tls.VersionTLS13, retry: true},
		{name: "retry for P-384", args: []string{"-groups", "P-384"}, version: tls.VersionTLS13, retry: true},
		{name: "psk_ke", args: []string{"-allow_no_dhe_kex", "-groups", "X448"}, version: tls.VersionTLS13},
		{name: "1.2 with a hint", args: []string{"-tls1_2", "-psk_hint", "hint"}, version: tls.VersionTLS12},
		{name: "1.2 MAC-then-encrypt", args: []string{"-tls1_2", "-no_etm", "-cipher", "PSK-AES128-CBC-SHA"}, version: tls.VersionTLS12},
		{name: "1.1", args: []string{"-tls1_1"}, version: tls.VersionTLS11},
		{name: "1.0", args: []string{"-tls1", "-no_etm", "-cipher", "PSK-AES256-CBC-SHA:@SECLEVEL=0"}, version: tls.VersionTLS10},
	}
	for _, suite := range tlspsk.CipherSuites() {
		s := server{name: tlspsk.CipherSuiteName(suite), version: tls.VersionTLS12, suite: suite}
		if tlsIsSuite13(suite) {
			s.version, s.args = tls.VersionTLS13, []string{"-ciphersuites", s.name}
		}
		// OpenSSL lacks this one. wolfSSL's client checks our server's use of it.
		if suite != tlspsk.TLS_ECDHE_PSK_WITH_AES_128_GCM_SHA256 {
			servers = append(servers, s)
		}
	}
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			port, config := rig.FreePort(t), tlsClientConfig()
			if s.suite != 0 {
				config.CipherSuites = []uint16{s.suite}
			}
			args := append([]string{"-quiet", "-psk_identity", tlsDevice, "-cipher", "PSK:@SECLEVEL=0"}, s.args...)
			stdio := tlsPipe(t, append([]string{"env", "OPENSSL_CONF=/dev/null"}, tlsOpenSSLServer(port, args...)...))
			_ = tlsDial(t, port, config).Close()
			tap := tlsNewTap(t, nil, port.Addr())
			client := tlsDial(t, tap.port, config)
			rig.Check(t, client.Handshake())
			tlsCarry(t, client, stdio, tlsPayload())
			tlsCarry(t, stdio, client, tlsPayload())
			if seen := tap.observe(); seen.version != s.version || seen.retry != s.retry || s.suite != 0 && seen.suite != s.suite {
				t.Errorf("got %+v, want %+v", seen, s)
			}
		})
	}
}

func TestTLSOurClientWithMosquitto(t *testing.T) {
	t.Parallel()
	for _, program := range []string{rig.MosquittoDebian, rig.Mosquitto20} {
		port := rig.FreePort(t)
		keys := rig.WriteFile(t, filepath.Join(t.TempDir(), "keys"), rig.KeyFile(tlsDevice))
		rig.StartMosquitto(t, rig.MosquittoOptions{Program: program,
			Config: fmt.Sprintf("psk_file %s\nlistener %s 127.0.0.1\npsk_hint hint\n", keys, port)})

		for _, maxVersion := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			t.Run(filepath.Dir(program)+" up to "+tls.VersionName(maxVersion), func(t *testing.T) {
				config := tlsClientConfig()
				config.MaxVersion = maxVersion
				client, err := mqtt.Connect(tlsDial(t, port, config), mqtt.Options{ClientID: tlsDevice})
				rig.Check(t, err)
				tlsEcho(t, client, client)

				wrongKey, unknown := *config, *config
				wrongKey.PSK, unknown.Identity = rig.Key("another"), "stranger"
				for _, bad := range []*tlspsk.Config{&wrongKey, &unknown} {
					if err := tlsDial(t, port, bad).Handshake(); !errors.Is(err, tlspsk.ErrWrongKey) {
						t.Errorf("got %v, want ErrWrongKey", err)
					}
				}
			})
		}
	}
}

// TestTLSOpenSSLCommands has s_client update its keys, and try to renegotiate.
func TestTLSOpenSSLCommands(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, version string) (client *rig.Process, typeLine func(string), ended <-chan error) {
		result := make(chan error, 1)
		port := tlsServe(t, func(raw net.Conn) {
			conn := tlspsk.Server(raw, &tlspsk.Config{Key: func(id string) ([]byte, bool) { return rig.Key(id), true }})
			lines := bufio.NewScanner(conn)
			for lines.Scan() {
				_, _ = fmt.Fprintln(conn, "echo", lines.Text())
			}
			result <- lines.Err()
		})
		client, typeLine = tlsStartTyping(t, rig.Cmd{Args: []string{"openssl", "s_client", "-msg", version,
			"-connect", port.Addr(), "-psk_identity", tlsDevice, "-psk", rig.KeyHex(tlsDevice)}})
		typeLine("first")
		client.WaitOutput("echo first")
		return client, typeLine, result
	}

	t.Run("KeyUpdate", func(t *testing.T) {
		client, typeLine, _ := start(t, "-tls1_3")
		typeLine("K") // asks us to update too
		client.WaitOutput("KEYUPDATE")
		typeLine("second")
		client.WaitOutput("echo second")
		if !strings.Contains(client.Output(), "<<< TLS 1.3, Handshake [length 0005], KeyUpdate") {
			t.Error("the server did not update its key")
		}
	})
	t.Run("renegotiation", func(t *testing.T) {
		client, typeLine, ended := start(t, "-tls1_2")
		client.WaitOutput("Secure Renegotiation IS supported")
		typeLine("R")
		client.WaitOutput("no_renegotiation")
		if err := <-ended; err == nil {
			t.Error("the server went on")
		}
	})
}

// tlsStartTyping starts a program, and returns a way to give it lines.
func tlsStartTyping(t *testing.T, cmd rig.Cmd) (*rig.Process, func(line string)) {
	stdin, keyboard, err := os.Pipe()
	rig.Check(t, err)
	t.Cleanup(func() { _ = errors.Join(stdin.Close(), keyboard.Close()) })
	cmd.Stdin = stdin
	return rig.Start(t, cmd), func(line string) {
		_, err := fmt.Fprintln(keyboard, line)
		rig.Check(t, err)
	}
}
