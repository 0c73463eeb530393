package remote

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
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

const (
	// After this many tries, about a minute's worth, nobody waits for an answer any more.
	maxTries       = 12
	maxOutboxBytes = 2 * maxCompressedAnswer
)

// outbox sends the hello and the answers, so that a slow link holds up no request.
type outbox struct {
	gateway string
	link    Link
	log     *slog.Logger
	wake    chan struct{}

	mu        sync.Mutex
	key       ed25519.PrivateKey
	answers   []answer
	bytes     int
	hello     []byte
	announced bool // the broker has the hello
	reachable bool // there has been a connection that takes requests
}

func newOutbox(gateway string, link Link, log *slog.Logger) *outbox {
	return &outbox{gateway: gateway, link: link, log: log, wake: make(chan struct{}, 1)}
}

// announce sets the hello, which is sent only when it is news.
func (o *outbox) announce(hello []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !bytes.Equal(hello, o.hello) {
		o.hello, o.announced = hello, false
		wake.Signal(o.wake)
	}
}

// connected has the hello sent again if the broker has lost the session, and so perhaps the hello too.
func (o *outbox) connected(sessionPresent bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.reachable, o.announced = true, o.announced && sessionPresent
	wake.Signal(o.wake)
}

// add queues an answer, in place of the oldest if there is no room.
func (o *outbox) add(key ed25519.PrivateKey, a answer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.key, o.answers, o.bytes = key, append(o.answers, a), o.bytes+len(a.compressed)
	for o.bytes > maxOutboxBytes || len(o.answers) > 2*requestsPerChallenge {
		o.pop()
	}
	wake.Signal(o.wake)
}

func (o *outbox) pop() answer {
	a := o.answers[0]
	o.answers[0] = answer{}
	o.answers, o.bytes = o.answers[1:], o.bytes-len(a.compressed)
	return a
}

func (o *outbox) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.wake:
		}
		o.sendHello(ctx)
		o.sendAnswer(ctx)
	}
}

// sendHello tries once. The next connection brings another try.
func (o *outbox) sendHello(ctx context.Context) {
	o.mu.Lock()
	hello, due := o.hello, o.hello != nil && o.reachable && !o.announced
	o.announced = o.announced || due
	o.mu.Unlock()
	if !due {
		return
	}
	if err := o.link.Send(ctx, topicOf(o.gateway, "hello"), hello, true); err != nil && ctx.Err() == nil {
		o.log.Warn("remote management was not announced upstream", "error", err)
		o.mu.Lock()
		defer o.mu.Unlock()
		o.announced, o.reachable = false, false
	}
}

func (o *outbox) sendAnswer(ctx context.Context) {
	o.mu.Lock()
	if len(o.answers) == 0 {
		o.mu.Unlock()
		return
	}
	a, key := o.pop(), o.key
	o.mu.Unlock()
	wake.Signal(o.wake) // for the next
	var unsent [][]byte
	send := func() error {
		limit := o.link.MaxPayload()
		if limit == 0 {
			return errors.New("the uplink is down")
		}
		if unsent == nil {
			unsent = a.messages(key, o.gateway, limit)
		}
		for ; len(unsent) > 0; unsent = unsent[1:] {
			if err := o.link.Send(ctx, topicOf(o.gateway, "answer"), unsent[0], false); err != nil {
				return err
			}
		}
		return nil
	}
	retry := backoff.Backoff{First: 250 * time.Millisecond, Max: 15 * time.Second}
	err := send()
	for tries := 1; err != nil && tries < maxTries && wake.After(ctx, retry.Next()); tries++ {
		err = send()
	}
	if err != nil && ctx.Err() == nil {
		o.log.Warn("the answer to a remote request was not sent", "error", err)
	}
}
