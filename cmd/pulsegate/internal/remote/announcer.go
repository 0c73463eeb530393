package remote

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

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
