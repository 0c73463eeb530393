package gateway

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

func TestStuckGatewayCrashesWhereNoServiceManagerWatches(t *testing.T) {
	t.Setenv("WATCHDOG_USEC", "30000000")
	t.Setenv("WATCHDOG_PID", "")
	t.Setenv("NOTIFY_SOCKET", "")
	synctest.Test(t, func(t *testing.T) {
		var stuck, crashed atomic.Bool
		s := supervisor{
			log: slog.New(slog.DiscardHandler), status: func() control.Status { return control.Status{} },
			healthChanged: func() {}, checkClock: func() {}, crash: func() { crashed.Store(true) },
			ping: func(ctx context.Context) error {
				if stuck.Load() {
					<-ctx.Done()
				}
				return ctx.Err()
			},
		}
		go func() { _ = s.run(t.Context()) }()
		time.Sleep(10 * time.Minute)
		stuck.Store(true)
		time.Sleep(20 * time.Second)
		if crashed.Load() {
			t.Fatal("it crashed too early")
		}
		time.Sleep(11 * time.Second)
		if !crashed.Load() {
			t.Error("it stays stuck")
		}
	})
}
