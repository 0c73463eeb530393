package clock

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestEachTimeServiceIsSeenToBeSynced(t *testing.T) {
	for name, c := range map[string]struct {
		unix.Timex
		synced bool
	}{
		"none":                      {unix.Timex{Status: unix.STA_UNSYNC, Maxerror: 16_000_000}, false},
		"one that has only started": {unix.Timex{Status: unix.STA_UNSYNC | unix.STA_PLL, Maxerror: 16_000_000}, false},
		"systemd-timesyncd":         {unix.Timex{Status: unix.STA_PLL | unix.STA_NANO, Maxerror: 500}, true},
		"chrony without rtcsync":    {unix.Timex{Status: unix.STA_UNSYNC, Maxerror: 21_000}, true},
		"BusyBox ntpd":              {unix.Timex{Status: unix.STA_UNSYNC | unix.STA_PLL, Maxerror: 16_000_000, Offset: -312}, true},
	} {
		if got := isDisciplined(&c.Timex); got != c.synced {
			t.Errorf("%s: synced is %v", name, got)
		}
	}
}
