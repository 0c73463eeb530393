package command

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHistoryIsBoundedAndKeepsTheReplayed(t *testing.T) {
	store, err := buffer.Open(buffer.Options{Dir: t.TempDir(), Gateway: "gw", Clock: clock.New(clocktest.Boot(1, time.Now())), Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	stopped := make(chan error)
	go func() { stopped <- store.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := errors.Join(<-stopped, store.Close()); err != nil {
			t.Error(err)
		}
	})
	h := NewHistory(store)
	for i := range 2 * remembered {
		m := digest{byte(i), byte(i >> 8)}
		h.admit(m, i == 0)
		h.settle(m, true)
	}
	h = NewHistory(store)
	if err := errors.Join(store.Flush(), h.Load()); err != nil || len(h.runs) != remembered+1 {
		t.Errorf("%d are remembered: %v", len(h.runs), err)
	}
	if h.admit(digest{}, true) {
		t.Error("the replayed one runs again")
	}
}
