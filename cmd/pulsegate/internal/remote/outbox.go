package remote

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"log/slog"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Link is the gateway's connection to its upstream.
type Link interface {
	// Send returns nil once the broker has acknowledged the message.
	Send(ctx context.Context, topic string, payload []byte, retain bool) error
	// MaxPayload is zero while there is no connection.
	MaxPayload() int
}

// A broker may close the connection on a topic that it forbids. So neither type
// here tries again at every connection, which would keep the uplink down.

// announcer keeps the gateway's hello at the broker.
type announcer struct {
	gateway string
	link    Link
	log     *slog.Logger
	wake    chan struct{}

	mu         sync.Mutex
	hello      []byte
	announced  bool // the broker has it
	subscribed bool // requests can reach the gateway, or could at some time
}

// set changes the hello, which is sent only when it is news.
func (a *announcer) set(hello []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !bytes.Equal(hello, a.hello) {
		a.hello, a.announced = hello, false
		wake.Signal(a.wake)
	}
}

// connected has the hello sent again if the broker has lost the session, and so perhaps the hello too.
func (a *announcer) connected(sessionPresent bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.subscribed, a.announced = true, a.announced && sessionPresent
	wake.Signal(a.wake)
}

func (a *announcer) run(ctx context.Context) {
	retry := backoff.Backoff{First: 5 * time.Second, Max: time.Hour}
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		}
		hello := a.take()
		if hello == nil {
			continue
		}
		err := a.link.Send(ctx, topicOf(a.gateway, "hello"), hello, true)
		if err == nil || ctx.Err() != nil {
			retry.Reset()
			continue
		}
		a.log.Warn("remote management was not announced; the broker must allow the gateway its remote topics", "topic", topicOf(a.gateway, "hello"), "error", err)
		wake.After(ctx, retry.Next())
		a.connected(false)
	}
}

// take returns the hello if it is to be sent now.
func (a *announcer) take() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.announced || !a.subscribed || a.link.MaxPayload() == 0 {
		return nil
	}
	a.announced = true
	return a.hello
}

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
