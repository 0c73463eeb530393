//go:build system

package system

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func commandSays(t *testing.T, got string, wants ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(got), " ")
	for _, want := range wants {
		if !strings.Contains(flat, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func commandRefuses(t *testing.T, result rig.Result, want string) {
	t.Helper()
	if result.Code == 0 || result.Stdout != "" {
		t.Errorf("exit %d, printing %q", result.Code, result.Stdout)
	}
	commandSays(t, result.Stderr, want)
}

func TestDemoKeepsItsPromises(t *testing.T) {
	t.Parallel()
	demo := rig.Start(t, rig.Cmd{Args: []string{rig.Binary(t), "demo"}})
	demo.WaitOutput("The uplink is cut.")
	rig.Run(t, "sh", "-c", regexp.MustCompile(`mosquitto_pub .*`).FindString(demo.Output()))
	demo.WaitOutput("The uplink is restored.")
	result := demo.Wait()
	if result.Code != 0 {
		t.Errorf("exit %d: %s", result.Code, result.Stderr)
	}
	commandSays(t, result.Stdout, `You sent "hello"`, "online, then failed (crashed)", "Every heartbeat arrived")
}

func TestKeysTakeEffectAtOnceAndStaySecret(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{HTTP: true})
	added := g.Run("key", "add", "Tom's $boiler")
	tryIt := rig.Cmd{Args: []string{"sh", "-c", regexp.MustCompile(`mosquitto_pub -h.*`).FindString(added)}}
	rig.Must(t, tryIt)
	commandRefuses(t, g.Try("key", "add", "Tom's $boiler"), "--replace")
	commandRefuses(t, g.Try("key", "add", "a+b"), "cannot name a device")
	g.Run("key", "add", "--replace", "Tom's $boiler")
	if rig.Try(t, tryIt).Code == 0 {
		t.Error("a replaced key still works")
	}

	old := rig.WriteFile(t, filepath.Join(g.Dir, "psk_file"), "\ufeff# site\r\nplc : "+strings.ToUpper(rig.KeyHex("plc"))+"\r\nweak:beef")
	commandSays(t, g.Run("key", "import", old), "Imported 2 keys")
	commandSays(t, g.Run("key", "import", old), "Imported 0 keys; 2 already here")
	device := g.As("plc").Connect(t, mqtt.Options{ClientID: "plc"})
	commandSays(t, g.Run("key", "list"), "plc 128 one device", "weak 16 one device; short")

	_, metrics := g.Get("/metrics")
	shown := g.Output() + metrics + g.Run("key", "list", "--json") + g.Run("status", "--json") + g.Run("check") + g.Reload()
	for _, key := range []string{rig.KeyHex("plc"), regexp.MustCompile(`[0-9a-f]{32}`).FindString(added)} {
		if strings.Contains(strings.ToLower(shown), key) {
			t.Errorf("a key is shown in:\n%s", shown)
		}
	}

	commandRefuses(t, g.Try("key", "revoke", "plc", "plx"), "nothing was revoked")
	rig.Check(t, device.Ping())
	g.Run("key", "revoke", "plc")
	if device.Ping() == nil {
		t.Error("a revoked key's connection lives on")
	}
}

func TestRootLeavesNothingThatTheServiceCannotRead(t *testing.T) {
	t.Parallel()
	const service = 65534
	g := rig.StartGateway(t, rig.GatewayOptions{})
	g.Stop()
	rig.Run(t, "chown", "-R", fmt.Sprint(service), g.Dir)
	g.Run("key", "add", "plc")
	g.Run("buffer", "export")
	g.Run("buffer", "retry", "--all")
	files, _ := filepath.Glob(filepath.Join(g.StateDir, "*"))
	for _, path := range append(files, g.KeyFile) {
		info, err := os.Stat(path)
		rig.Check(t, err)
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != service || info.Mode().Perm()&0o007 != 0 {
			t.Errorf("%s has owner %d and mode %v", path, owner, info.Mode())
		}
	}
}

func TestOperatorFollowsADeviceFromFirstHeartbeatToForgetting(t *testing.T) {
	t.Parallel()
	cloud := rig.StartMosquitto(t, rig.MosquittoOptions{})
	verdicts := cloud.Record("pulsegate/gw/devices/#")
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}, Upstream: []string{cloud.Port.URL()}, Config: "[liveness]\nignore = ['recorder-*']"})
	commandSays(t, g.Run("check", "--upstream"), "is valid", "TCP ok", "CONNECT ok")
	commandSays(t, g.Run("devices"), "No device has been seen yet")
	local := rig.Record(t, g.Endpoint(g.Open), "pulsegate/gw/devices/plc")
	following := rig.Start(t, g.Command("events", "--follow"))

	device := g.As("plc").Connect(t, mqtt.Options{ClientID: "plc"})
	rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/plc/heartbeat", QoS: 1}))
	following.WaitOutput("plc: online")
	rig.Check(t, device.Close())
	following.WaitOutput("plc: failed (crashed)")
	local.WaitFor("#", func(m rig.Received) bool { return rig.Decode[rig.Verdict](t, m.Payload).State == report.Failed })
	commandSays(t, g.Run("devices"), "plc failed (crashed)")
	commandSays(t, g.Run("devices", "plc"), "State failed (crashed)", "Evidence", "History")
	commandSays(t, g.Run(), "Uplink up", "Devices 1 failed")
	rig.Eventually(t, "the status line", func() bool {
		return strings.Contains(g.Notifications(), "STATUS=uplink up, 0 buffered; devices: 1 failed")
	})

	commandRefuses(t, g.Try("devices", "plx"), `no device is named "plx"`)
	g.Run("devices", "forget", "plc")
	verdicts.WaitFor("#", func(m rig.Received) bool { return len(m.Payload) == 0 })
	if listed := g.Run("devices", "--json"); listed != "[]\n" {
		t.Errorf("after forgetting: %s", listed)
	}
	if code := following.Terminate().Code; code != 0 {
		t.Errorf("following ended with %d", code)
	}
	g.Stop()
	commandRefuses(t, g.Try("status"), "the gateway is not running")
}

func TestBacklogReadsTheSameRunningAndStopped(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"plc"}, Config: "[liveness]\nignore = ['*']"})
	device := g.As("plc").Connect(t, mqtt.Options{ClientID: "plc"})
	for _, payload := range []string{"<one>", "\xff"} {
		rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/plc/data", Payload: []byte(payload), QoS: 1}))
	}
	running := g.Run("buffer", "export")
	commandSays(t, running, `"payload":"<one>"`, `"payload_base64":"/w=="`)
	g.Kill()
	// Each process reads the wall clock for itself, a moment apart.
	millis := regexp.MustCompile(`"time":"[^"]*"`)
	if stopped := g.Run("buffer", "export"); millis.ReplaceAllString(stopped, "") != millis.ReplaceAllString(running, "") {
		t.Errorf("running:\n%sstopped:\n%s", running, stopped)
	}
	commandSays(t, g.Run("buffer"), "2 messages", "plc 2 6 B")
	commandSays(t, g.Run("buffer", "dead"), "no dead letters")
	commandRefuses(t, g.Try("buffer", "drop"), "or --all")
}

// revocationList writes a list, and returns the listener's line that names it.
func revocationList(t *testing.T, g *rig.Gateway, ca *rig.CA, revoked ...rig.Cert) string {
	template := &x509.RevocationList{Number: ca.Leaf.SerialNumber, ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, cert := range revoked {
		entry := x509.RevocationListEntry{SerialNumber: cert.Leaf.SerialNumber, RevocationTime: time.Now()}
		template.RevokedCertificateEntries = append(template.RevokedCertificateEntries, entry)
	}
	list, err := x509.CreateRevocationList(rand.Reader, template, ca.Leaf, ca.PrivateKey.(crypto.Signer))
	rig.Check(t, err)
	rig.WriteFile(t, filepath.Join(g.Dir, "revoked.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})))
	return "crl_file = 'revoked.pem'"
}

func TestRevocationListEndsAConnectionOnReload(t *testing.T) {
	t.Parallel()
	ca, port := rig.NewCA(t), rig.FreePort(t)
	own := ca.IssueValid(time.Now().Add(-time.Hour), time.Now().Add(48*time.Hour), "gateway", "127.0.0.1")
	listener := fmt.Sprintf("[[listener]]\naddress = %q\nsecurity = 'tls'\ncert_file = %q\nkey_file = %q\nca_file = %q\n",
		port.Addr(), own.CertFile, own.KeyFile, ca.CertFile)
	g := rig.StartGateway(t, rig.GatewayOptions{Config: listener})
	if !g.Status().Warns("certificate_expiring") {
		t.Error("no warning of a certificate with two days left")
	}
	connect := func(cert rig.Cert) (*mqtt.Client, error) {
		conn, err := tls.Dial("tcp", port.Addr(), &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{cert.Certificate}})
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { conn.Close() })
		return mqtt.Connect(conn, mqtt.Options{ClientID: "c"})
	}
	stolenCert := ca.Issue("stolen")
	stolen, err := connect(stolenCert)
	rig.Check(t, err)
	kept, err := connect(ca.Issue("kept"))
	rig.Check(t, err)

	g.Options.Config += revocationList(t, g, ca, stolenCert)
	g.Reload()
	rig.Check(t, kept.Ping())
	if _, err := connect(stolenCert); err == nil || stolen.Ping() == nil {
		t.Error("a revoked certificate is still served")
	}
}
