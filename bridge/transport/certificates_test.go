package transport

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestACommonNameCountsOnlyWithoutOtherNames(t *testing.T) {
	ca, past := rig.NewCA(t), time.Now().Add(-48*time.Hour)
	for name, c := range map[string]struct {
		cert rig.Cert
		host string
		ok   bool
	}{
		"its name":          {ca.Issue("Broker.example"), "broker.example", true},
		"a wildcard":        {ca.Issue("*.example"), "broker.example", true},
		"an address":        {ca.Issue("10.0.0.1"), "10.0.0.1", true},
		"its SAN":           {ca.Issue("x", "broker.example"), "broker.example", true},
		"another name":      {ca.Issue("other.example"), "broker.example", false},
		"no name":           {ca.Issue(""), "broker.example", false},
		"another SAN":       {ca.Issue("broker.example", "10.0.0.1"), "broker.example", false},
		"another authority": {rig.NewCA(t).Issue("broker.example"), "broker.example", false},
		"expired":           {ca.IssueValid(past, past.Add(time.Hour), "broker.example"), "broker.example", false},
	} {
		err := verifyPrivate(&tls.Config{RootCAs: ca.Pool, ServerName: c.host}, []*x509.Certificate{c.cert.Leaf})
		if (err == nil) != c.ok {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := withNames(&x509.Certificate{DNSNames: []string{"10.0.0.1"}}, nil, "10.0.0.1").VerifyHostname("10.0.0.1"); err != nil {
		t.Error(err)
	}
	leaf := ca.Issue("broker.example").Leaf
	if withNames(leaf, [][]*x509.Certificate{{leaf, {PermittedDNSDomains: []string{"other"}}}}, "broker.example").VerifyHostname("broker.example") == nil {
		t.Error("a common name got round a name constraint")
	}
}
