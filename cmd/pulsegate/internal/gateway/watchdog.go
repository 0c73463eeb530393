package gateway

import (
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// watchdog has a gateway restarted that goes unfed for the time in WATCHDOG_USEC.
// systemd watches that time itself. procd only restarts what exits, so with nobody
// to notify the gateway crashes of its own accord.
type watchdog struct {
	limit time.Duration // zero if there is no watchdog
	crash *time.Timer   // nil under systemd
}

func startWatchdog(crash func()) (w watchdog) {
	w.limit, _ = daemon.SdWatchdogEnabled(false)
	if w.limit > 0 && os.Getenv("NOTIFY_SOCKET") == "" {
		w.crash = time.AfterFunc(w.limit, crash)
	}
	return w
}

func (w watchdog) feed() {
	Notify(daemon.SdNotifyWatchdog)
	if w.crash != nil {
		w.crash.Reset(w.limit)
	}
}

func (w watchdog) stop() {
	if w.crash != nil {
		w.crash.Stop()
	}
}
