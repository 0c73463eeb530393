package monitor

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestCallsAreRetriedInOrderAfterARestart(t *testing.T) {
	t.Parallel()
	answers := []int{503, 302, 200, 422, 204}
	calls := make(chan string, len(answers))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, key, _ := strings.Cut(r.Header.Get("Idempotency-Key"), "-")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(answers[len(calls)])
		calls <- r.Method + " " + string(body) + key + " " + r.Header.Get("Authorization")
		if len(calls) == len(answers) {
			close(calls)
		}
	}))
	defer server.Close()

	b := newBench(t)
	_, err := b.save([][]byte{[]byte("a"), []byte("b"), []byte("c")}, noHistory)
	b.check(err)
	b.restart()
	hook := newWebhook(Webhook{URL: server.URL, Token: "t"}, b.store, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- hook.run(ctx) }()
	eventually(t, "the outbox to empty", func() bool { return hook.backlog() == 0 })
	cancel()
	b.check(<-done)

	var got []string
	for call := range calls {
		got = append(got, call)
	}
	want := []string{"POST a1 Bearer t", "POST a1 Bearer t", "POST a1 Bearer t", "POST b2 Bearer t", "POST c3 Bearer t"}
	if !slices.Equal(got, want) || hook.dropped.Load() != 1 || hook.failures.Load() != 2 {
		t.Errorf("calls %q, %d dropped, %d failures", got, hook.dropped.Load(), hook.failures.Load())
	}
}

func TestTheOutboxIsBounded(t *testing.T) {
	b := newBench(t)
	_, err := b.store.db.Exec("INSERT INTO outbox VALUES (1, 'oldest'), (?, 'newest')", maxCalls)
	b.check(err)
	dropped, err := b.save([][]byte{[]byte("next")}, noHistory)
	calls, _ := (&webhook{store: b.store}).waiting()
	if err != nil || dropped != 1 || string(calls[0].body) != "newest" {
		t.Errorf("dropped %d (%v), leaving %v", dropped, err, calls)
	}
}

func TestAFailedCallDoesNotShowTheURL(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	err := newWebhook(Webhook{URL: server.URL + "/secret"}, newBench(t).store, nil).post(t.Context(), call{})
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestOneLostUplinkIsOneCall(t *testing.T) {
	b := newBench(t)
	b.send(retained(b.status("gw", report.GatewayOnline)))
	b.send(retained(b.verdict("gw", "a", "s:1", report.Online, "", 0)), retained(b.verdict("gw", "b", "s:2", report.Failed, report.Hung, 0)))
	b.send(b.status("gw", report.GatewayStopped), b.status("gw", report.GatewayOnline))
	b.wait(settle)
	b.changes = slices.DeleteFunc(b.changes, func(c change) bool { return !c.urgent() })
	b.expect("gw/b failed hung", "gw stopped", "gw online")
}
