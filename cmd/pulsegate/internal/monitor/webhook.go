package monitor

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// About 50 MB of the state file. Past it, the oldest calls make way.
	maxCalls       = 100_000
	callsAtOnce    = 100 // between two commits
	webhookTimeout = 15 * time.Second
	maxRetryAfter  = 10 * time.Minute
)

// Webhook is where changes are posted.
type Webhook struct {
	URL   string // often a secret in itself, so never logged
	Token string // sent as a bearer token
}

func (w Webhook) check() error {
	if parsed, err := url.Parse(w.URL); w.URL != "" && (err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return errors.New("--webhook must be a URL like https://alerts.example/hook")
	}
	if !httpguts.ValidHeaderFieldValue(w.Token) {
		return errors.New("the webhook's token must be one line of text")
	}
	return nil
}

// webhook posts the state file's outbox, in order and at least once.
type webhook struct {
	Webhook
	store *store
	log   *slog.Logger
	http  *http.Client
	wake  chan struct{}

	failures, dropped atomic.Int64
}

type call struct {
	n    int64
	body []byte
}

func newWebhook(config Webhook, store *store, log *slog.Logger) *webhook {
	// A redirect would turn the POST into a GET, whose success would lose the call.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &webhook{
		Webhook: config, store: store, log: log,
		http: &http.Client{Timeout: webhookTimeout, CheckRedirect: stay}, wake: make(chan struct{}, 1),
	}
}

func queueCalls(tx *sql.Tx, bodies [][]byte) (dropped int64, err error) {
	if len(bodies) == 0 {
		return 0, nil
	}
	for _, body := range bodies {
		if _, err := tx.Exec("INSERT INTO outbox (body) VALUES (?)", body); err != nil {
			return 0, err
		}
	}
	result, err := tx.Exec("DELETE FROM outbox WHERE n <= last_insert_rowid() - ?", maxCalls)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// queued says that calls have been committed, and how many made way for them.
func (w *webhook) queued(dropped int64) {
	if dropped > 0 {
		w.dropped.Add(dropped)
		w.log.Error("the webhook is too far behind, so its oldest calls were dropped", "count", dropped)
	}
	wake.Signal(w.wake)
}

func (w *webhook) run(ctx context.Context) error {
	retry := backoff.Backoff{First: 500 * time.Millisecond, Max: time.Minute}
	for ctx.Err() == nil {
		calls, err := w.waiting()
		if err != nil {
			return err
		}
		if len(calls) == 0 {
			select {
			case <-w.wake:
			case <-ctx.Done():
			}
			continue
		}
		done, pause, failure := w.postAll(ctx, calls)
		if done > 0 {
			retry.Reset()
			if _, err := w.store.db.Exec("DELETE FROM outbox WHERE n <= ?", calls[done-1].n); err != nil {
				return storeFault(err)
			}
		}
		if failure != nil && ctx.Err() == nil {
			w.failures.Add(1)
			w.log.Warn("the webhook failed; retrying", "error", failure)
			select {
			case <-time.After(max(pause, retry.Next())):
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (w *webhook) waiting() (calls []call, err error) {
	err = w.store.each("SELECT n, body FROM outbox ORDER BY n LIMIT "+strconv.Itoa(callsAtOnce), func(row *sql.Rows) error {
		var c call
		err := row.Scan(&c.n, &c.body)
		calls = append(calls, c)
		return err
	})
	return calls, storeFault(err)
}

// backlog counts the calls that wait, whose numbers are consecutive.
func (w *webhook) backlog() (count float64) {
	const query = "SELECT coalesce((SELECT max(n) FROM outbox) - (SELECT min(n) FROM outbox) + 1, 0)"
	_ = w.store.db.QueryRow(query).Scan(&count) // a failing store ends run
	return count
}

func (w *webhook) postAll(ctx context.Context, calls []call) (done int, pause time.Duration, err error) {
	for done < len(calls) {
		if pause, err = w.post(ctx, calls[done]); err != nil {
			break
		}
		done++
	}
	return done, pause, err
}

// post returns an error if the call is to be made again, after at least pause.
func (w *webhook) post(ctx context.Context, c call) (pause time.Duration, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(c.body))
	if err != nil {
		return 0, errors.Unwrap(err) // without the URL
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", fmt.Sprintf("%s-%d", w.store.clientID, c.n))
	if w.Token != "" {
		request.Header.Set("Authorization", "Bearer "+w.Token)
	}
	response, err := w.http.Do(request)
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	response.Body.Close()

	switch code := response.StatusCode; {
	case code/100 == 2:
		return 0, nil
	case code == http.StatusBadRequest || code == http.StatusRequestEntityTooLarge || code == http.StatusUnprocessableEntity:
		// These blame the one call, which must not hold up the rest for ever.
		w.dropped.Add(1)
		w.log.Error("the webhook rejected a call, which is dropped", "status", code, "call", clip(string(c.body), maxSentence))
		return 0, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter), fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}
