package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestBadSettingsNameTheirFlag(t *testing.T) {
	for flag, config := range map[string]Config{
		"--roaming":            {Roaming: []string{"phone-["}},
		"--unpack-only":        {Unpack: []string{"a/#/b"}},
		"--webhook":            {Webhook: Webhook{URL: "alerts.example"}},
		"--state":              {State: t.TempDir()},
		"--http-password-file": {HTTP: web.Config{Address: ":0"}},
	} {
		config.MaxGateways, config.MaxDevices = 1, 1
		if _, err := Open(config); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
}
