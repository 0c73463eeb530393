//go:build system

package system

import (
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestVerdictOnASleeperWhoseCertificateIsRevoked(t *testing.T) {
	t.Parallel()
	ca, port := rig.NewCA(t), rig.FreePort(t)
	own := ca.Issue("gateway", "127.0.0.1")
	g := rig.StartGateway(t, rig.GatewayOptions{Config: fmt.Sprintf(
		"[[liveness.period]]\ndevices = ['*']\nevery = '1s'\n[[listener]]\naddress = %q\nsecurity = 'tls'\ncert_file = %q\nkey_file = %q\nca_file = %q\n",
		port.Addr(), own.CertFile, own.KeyFile, ca.CertFile)})
	wake := func(cert rig.Cert, version uint16) (admitted bool) {
		conn, err := tls.Dial("tcp", port.Addr(), &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{cert.Certificate}, MaxVersion: version})
		if err != nil {
			return false
		}
		defer conn.Close()
		c, err := mqtt.Connect(conn, mqtt.Options{ClientID: "c"})
		if err != nil {
			return false
		}
		rig.Check(t, c.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic(cert.Leaf.Subject.CommonName), QoS: 1}))
		rig.Check(t, c.Disconnect())
		return true
	}
	causeOf := func(name string) report.Cause {
		for _, v := range g.Devices() {
			if v.Device == name {
				return v.Cause
			}
		}
		return ""
	}

	sleepers := map[uint16]rig.Cert{tls.VersionTLS12: ca.Issue("tls12"), tls.VersionTLS13: ca.Issue("tls13")}
	copied, replaced, renewed := ca.Issue("copied"), ca.Issue("renewed"), ca.Issue("renewed")
	for _, cert := range []rig.Cert{sleepers[tls.VersionTLS12], sleepers[tls.VersionTLS13], copied, replaced, renewed} {
		if !wake(cert, 0) {
			t.Fatal("a good certificate was refused")
		}
	}
	g.Stop()
	g.Options.Config += revocationList(t, g, ca, sleepers[tls.VersionTLS12], sleepers[tls.VersionTLS13], copied, replaced)
	g.Configure()
	g.Start()

	copied.PrivateKey = own.PrivateKey
	for version, sleeper := range sleepers {
		if wake(copied, version) || wake(replaced, version) || wake(sleeper, version) {
			t.Fatal("a revoked certificate was admitted")
		}
		name := sleeper.Leaf.Subject.CommonName
		rig.Eventually(t, name+" to be revoked", func() bool { return causeOf(name) == report.Revoked })
	}
	if causeOf("copied") == report.Revoked {
		t.Error("a certificate without its private key changed a verdict")
	}
	if causeOf("renewed") == report.Revoked {
		t.Error("a certificate that its device no longer uses changed a verdict")
	}
}
