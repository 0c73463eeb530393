package monitor

import (
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// BenchmarkStart takes the retained verdicts of 100,000 devices, with no broker.
func BenchmarkStart(b *testing.B) {
	var replay []client.Delivery
	at := report.Time{Time: time.Now().Add(-time.Hour)}
	for i := range 100_000 {
		v := verdict{
			Origin: report.Origin{ID: fmt.Sprint("k3x9:", i), Gateway: fmt.Sprint("gw-", i/100)}, Device: fmt.Sprint("plc-", i%100), State: report.Online,
			Since: at, Decided: at, LastSeen: at, Evidence: []string{"Heartbeats had come every 10 s."}, PeriodMS: 10_000,
		}
		replay = append(replay, client.Delivery{Message: retained(encode(report.DeviceTopic(v.Gateway, v.Device), v))})
	}
	start := func(state string) {
		m, err := Open(Config{
			State: state, MaxGateways: 1000, MaxDevices: len(replay), HistorySize: 1 << 30, Out: io.Discard, JSON: true, Log: slog.New(slog.DiscardHandler),
		})
		rig.Check(b, err)
		for deliveries := range slices.Chunk(replay, 8192) {
			rig.Check(b, m.applyAndAnnounce(deliveries))
		}
		rig.Check(b, m.Close())
	}
	var state string
	parent := b
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			state = filepath.Join(parent.TempDir(), "state")
			start(state)
		}
	})
	b.Run("again", func(b *testing.B) {
		for b.Loop() {
			start(state)
		}
	})
}
