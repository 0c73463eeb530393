package bridge

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

func TestValidateNamesTheFault(t *testing.T) {
	psk := dial.PSK{Identity: "gw", Key: []byte{1}}
	for want, config := range map[string]Config{
		`protocol "4"`:               {Protocol: "4"},
		`format "json"`:              {Format: "json"},
		`profile "aws"`:              {Profile: "aws"},
		"keepalive":                  {KeepAlive: time.Millisecond},
		"negative":                   {Limits: cloud.Limits{Rate: -1}},
		"go together":                {PSK: dial.PSK{Identity: "gw"}},
		"not both":                   {PSK: psk, TLS: dial.TLS{CA: []byte("x")}},
		"nothing would be encrypted": {PSK: psk, URLs: []transport.URL{{Scheme: "mqtt"}}},
		"no certificate":             {TLS: dial.TLS{CA: []byte("x")}},
		"no certificate in PEM":      {TLS: dial.TLS{Certificate: []byte("x")}},
	} {
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
