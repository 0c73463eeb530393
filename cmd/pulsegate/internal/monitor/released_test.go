package monitor

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func firstRelease(t *testing.T, name string) []byte {
	frozen, err := os.ReadFile(filepath.Join("../../testdata/0.1.0", name))
	rig.Check(t, err)
	return frozen
}

func TestStateOfTheFirstReleaseOpensWhole(t *testing.T) {
	path := rig.WriteFile(t, filepath.Join(t.TempDir(), "monitor.db"), string(firstRelease(t, "monitor.db")))
	for range 2 { // the second time, it reads what the first made of it
		m, err := Open(Config{
			State: path, MaxGateways: 10, MaxDevices: 10, Webhook: Webhook{URL: "http://127.0.0.1:1"},
			Out: io.Discard, Log: slog.New(slog.DiscardHandler),
		})
		rig.Check(t, err)
		if m.store.clientID != "pgmon189e4a81746d4608" || m.webhook.backlog() != 7 {
			t.Errorf("its session is %s, and %v calls wait", m.store.clientID, m.webhook.backlog())
		}
		for _, name := range []string{"boiler", "pump"} {
			var states []string
			for _, v := range (source{m}).History("gw", name) {
				states = append(states, fmt.Sprint(v.State, "/", v.Cause))
			}
			if len(states) < 2 || !slices.Equal(states[:2], []string{"online/", "failed/silent"}) {
				t.Errorf("the history of %s is %v", name, states)
			}
		}
		var logged []string
		rig.Check(t, m.history.Entries(t.Context(), history.Query{Devices: "pump"}, false, func(entries []history.Entry) error {
			for _, e := range entries {
				logged = append(logged, string(e.Verdict.State))
			}
			return nil
		}))
		if kept := (source{m}).History("gw", "pump"); len(logged) != len(kept) || logged[1] != "failed" {
			t.Errorf("of %d verdicts, the history has %v", len(kept), logged)
		}
		rig.Check(t, m.Close())
	}
}

func TestOutagesOfTheFirstReleaseMoveToTheHistory(t *testing.T) {
	path := rig.WriteFile(t, filepath.Join(t.TempDir(), "monitor.db"), string(firstRelease(t, "monitor.db")))
	s, err := openStore(path)
	rig.Check(t, err)
	const outage = `[{"type":"uplink_outage","time":"2026-12-01T10:05:00.000Z","from":"2026-12-01T10:00:00.000Z","to":"2026-12-01T10:05:00.000Z"}]`
	_, err = s.db.Exec("UPDATE gateways SET record = json_set(CAST(record AS TEXT), '$.outages', json(?))", outage)
	rig.Check(t, errors.Join(err, s.db.Close()))

	m, err := Open(Config{State: path, MaxGateways: 10, MaxDevices: 10, Out: io.Discard, Log: slog.New(slog.DiscardHandler)})
	rig.Check(t, err)
	defer m.Close()
	var outages int
	rig.Check(t, m.history.Entries(t.Context(), history.Query{}, false, func(entries []history.Entry) error {
		for _, e := range entries {
			if e.Event != nil && e.Event.To.Sub(e.Event.From.Time) == 5*time.Minute {
				outages++
			}
		}
		return nil
	}))
	if outages != 1 {
		t.Errorf("the history has %d such outages", outages)
	}
}

func TestBatchOfTheFirstReleaseUnpacksWhole(t *testing.T) {
	gateway, items, err := format.ParseBatch(firstRelease(t, "batch.gz"))
	rig.Check(t, err)
	var got []string
	for _, it := range items {
		got = append(got, fmt.Sprintf("%s:%d %d %s %s %t", it.Stream, it.N, it.Time.UnixMilli(), it.Topic, it.Payload, it.Retain))
	}
	want := []string{
		"e8ok1sjie:1 1798888624272 gate/boiler/state on true",
		"e8ok1sjie:2 1798888624277 gate/boiler/heartbeat boiler 1 false",
		"e8ok1sjie:3 1798888624282 gate/pump/heartbeat pump 1 false",
		"e8ok1sjie:4 1798888624285 gate/boiler/heartbeat boiler 2 false",
		"e8ok1sjie:5 1798888624289 gate/pump/heartbeat pump 2 false",
	}
	if gateway != "gw" || !slices.Equal(got, want) {
		t.Fatalf("%s sent %q", gateway, got)
	}
	if p := items[0].Properties; p.ContentType != "text/plain" || fmt.Sprint(p.User) != "[{unit C}]" {
		t.Errorf("its properties are %+v", p)
	}
}
