package monitor

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/hook"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// About 50 MB of the state file. Past it, the oldest calls make way.
	maxCalls    = 100_000
	callsAtOnce = 100 // between two commits
)

// Webhook is where changes are posted.
type Webhook struct {
	URL   string // often a secret in itself, so never logged
	Token string // sent as a bearer token
}

func (w Webhook) check() error {
	if _, err := hook.Parse(w.URL); w.URL != "" && err != nil {
		return fmt.Errorf("--webhook: %w", err)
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
	wake  chan struct{}

	failures, dropped atomic.Int64
}

type call struct {
	n    int64
	body []byte
}

func newWebhook(config Webhook, store *store, log *slog.Logger) *webhook {
	return &webhook{Webhook: config, store: store, log: log, wake: make(chan struct{}, 1)}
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
		done, failure := w.postAll(ctx, calls)
		if done > 0 {
			retry.Reset()
			if _, err := w.store.db.Exec("DELETE FROM outbox WHERE n <= ?", calls[done-1].n); err != nil {
				return storeFault(err)
			}
		}
		if failure != nil && ctx.Err() == nil {
			w.failures.Add(1)
			w.log.Warn("the webhook failed; retrying", "error", failure)
			refusal, _ := errors.AsType[hook.Refusal](failure)
			wake.After(ctx, max(refusal.RetryAfter, retry.Next()))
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

func (w *webhook) postAll(ctx context.Context, calls []call) (done int, err error) {
	for i, c := range calls {
		if err := w.post(ctx, c); err != nil {
			return i, err
		}
	}
	return len(calls), nil
}

// post returns an error if the call is to be made again.
func (w *webhook) post(ctx context.Context, c call) error {
	header := http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {fmt.Sprintf("%s-%d", w.store.clientID, c.n)}}
	if w.Token != "" {
		header.Set("Authorization", "Bearer "+w.Token)
	}
	err := hook.Post(ctx, w.URL, header, c.body)
	if refusal, _ := errors.AsType[hook.Refusal](err); refusal.BlamesCall() {
		// One call must not hold up the rest for ever.
		w.dropped.Add(1)
		w.log.Error("the webhook rejected a call, which is dropped", "status", refusal.Status, "call", words.Clip(string(c.body), maxSentence))
		return nil
	}
	return err
}
