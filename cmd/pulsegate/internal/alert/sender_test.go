package alert

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFailedCallIsRetriedAndARestartRepeatsNothing(t *testing.T) {
	var refusing, mended atomic.Bool
	titles := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var call struct{ Title string }
		if err := json.NewDecoder(r.Body).Decode(&call); err != nil || refusing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		titles <- call.Title
	}))
	defer server.Close()
	receiver, err := NewReceiver(JSON, server.URL+"/secret")
	rig.Check(t, err)
	dir := t.TempDir()
	var looks atomic.Int32
	start := func() (s *Sender, stop func()) {
		s, err := NewSender(receiver, 0, dir, slog.New(slog.DiscardHandler))
		rig.Check(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			s.Run(ctx, func(time.Time) []Problem {
				looks.Add(1)
				if mended.Load() {
					return nil
				}
				return []Problem{{ID: ID{"hall", Device, "pump"}, Cause: "hung", Since: time.Unix(0, 0)}}
			})
		})
		return s, func() { cancel(); running.Wait() }
	}

	refusing.Store(true)
	s, stop := start()
	rig.Eventually(t, "a failure", func() bool { return s.Failure() != nil })
	if text := s.Failure().Error(); !strings.Contains(text, "503") || strings.Contains(text, "secret") {
		t.Error(text)
	}
	refusing.Store(false)
	rig.Eventually(t, "the retry", func() bool { return s.Failure() == nil })
	stop()

	looks.Store(0)
	_, stop = start()
	defer stop()
	rig.Eventually(t, "a look after the restart", func() bool { return looks.Load() > 1 })
	mended.Store(true)
	if first, second := <-titles, <-titles; first != "hall/pump: hung" || second != "Ended: hall/pump: hung" {
		t.Errorf("told %q and %q", first, second)
	}
}
