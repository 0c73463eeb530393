package remote

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	maxTries = 5
	// After this long, nobody waits for an answer any more.
	answerLifetime = 10 * time.Minute
	maxOutboxBytes = 2 * maxCompressedAnswer
)

// outbox sends the answers, so that a slow link holds up no request.
type outbox struct {
	gateway           string
	link              Link
	log               *slog.Logger
	filled, connected chan struct{}

	mu      sync.Mutex
	answers []queued
	bytes   int
}

type queued struct {
	answer
	key     ed25519.PrivateKey
	expires time.Time
}

// add queues an answer, in place of the oldest if there is no room.
func (o *outbox) add(key ed25519.PrivateKey, a answer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.answers, o.bytes = append(o.answers, queued{a, key, time.Now().Add(answerLifetime)}), o.bytes+len(a.compressed)
	for o.bytes > maxOutboxBytes || len(o.answers) > 2*requestsPerChallenge {
		o.pop()
	}
	wake.Signal(o.filled)
}

func (o *outbox) pop() (next queued, ok bool) {
	if len(o.answers) == 0 {
		return next, false
	}
	next, o.answers[0] = o.answers[0], queued{}
	o.answers, o.bytes = o.answers[1:], o.bytes-len(next.compressed)
	return next, true
}

func (o *outbox) run(ctx context.Context) {
	for ctx.Err() == nil {
		o.mu.Lock()
		next, ok := o.pop()
		o.mu.Unlock()
		if !ok {
			select {
			case <-ctx.Done():
			case <-o.filled:
			}
		} else if err := o.send(ctx, next); err != nil && ctx.Err() == nil {
			o.log.Warn("the answer to a remote request was not sent", "error", err)
		}
	}
}

func (o *outbox) send(ctx context.Context, a queued) error {
	ctx, cancel := context.WithDeadline(ctx, a.expires)
	defer cancel()
	limit, err := o.awaitConnection(ctx)
	if err != nil {
		return err
	}
	retry, tries := backoff.Backoff{First: time.Second, Max: time.Minute}, 1
	for unsent := a.messages(a.key, o.gateway, limit); len(unsent) > 0; {
		err := o.link.Send(ctx, topicOf(o.gateway, "answer"), unsent[0], false)
		if err == nil {
			unsent = unsent[1:]
			continue
		}
		if tries == maxTries || !wake.After(ctx, retry.Next()) {
			return err
		}
		tries++
		if _, err := o.awaitConnection(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitConnection returns the size of payload that the connection takes.
func (o *outbox) awaitConnection(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		if limit := o.link.MaxPayload(); limit > 0 {
			return limit, nil
		}
		select {
		case <-ctx.Done():
		case <-o.connected:
		}
	}
	return 0, ctx.Err()
}
