package client

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
)

const (
	firstRetry = 200 * time.Millisecond
	lastRetry  = 15 * time.Second
	// A connection that ends sooner than this does not reset the backoff.
	steady = 30 * time.Second
)

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks an error that a new connection would not mend.
func Fatal(err error) error { return fatal{err} }

// IsFatal reports whether err is so marked.
func IsFatal(err error) bool {
	_, ok := errors.AsType[fatal](err)
	return ok
}

// Subscription is a standing subscription, over as many connections as it takes.
type Subscription struct {
	Broker  Options
	Filters []string
	QoS     byte
	// RetryFirst retries even a first connection, unless the broker refuses it.
	RetryFirst bool
	// Resumes says that an earlier run left a session.
	Resumes bool
	Log     *slog.Logger

	mu      sync.Mutex
	worked  bool  // it has been in force at some time
	problem error // why it is not in force now
}

// Keep hands each connection to follow, until ctx ends or an error is Fatal.
func (s *Subscription) Keep(ctx context.Context, follow func(context.Context, *Client) error) error {
	retry := backoff.Backoff{First: firstRetry, Max: lastRetry}
	for {
		began := time.Now()
		err := s.Once(ctx, follow)
		if IsFatal(err) {
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		_, wasRefused := errors.AsType[refused](err)
		if worked := s.note(err); !worked && (wasRefused || !s.RetryFirst) {
			return err // a mistyped password is better told than retried
		}
		if time.Since(began) > steady {
			retry.Reset()
		}
		s.Log.Warn("cannot follow the broker; retrying", "error", err)
		select {
		case <-time.After(retry.Next()):
		case <-ctx.Done():
			return nil
		}
	}
}

// Once connects, subscribes, and returns when follow does.
func (s *Subscription) Once(ctx context.Context, follow func(context.Context, *Client) error) error {
	c, err := Connect(ctx, s.Broker)
	if err != nil {
		return err
	}
	defer c.Disconnect()
	// What waited in the session comes before the SUBACK, so reading starts first.
	ctx, cancel := context.WithCancel(ctx)
	subscribed := make(chan error, 1)
	go func() {
		err := s.subscribe(ctx, c)
		subscribed <- err
		if err != nil {
			cancel()
		}
	}()
	err = follow(ctx, c)
	cancel()
	if failure := <-subscribed; failure != nil && errors.Is(err, context.Canceled) {
		return failure
	}
	return err
}

func (s *Subscription) subscribe(ctx context.Context, c *Client) error {
	if err := c.Subscribe(ctx, s.QoS, s.Filters...); err != nil {
		return err
	}
	again := s.note(nil)
	if (again || s.Resumes) && !s.Broker.Clean && !c.SessionPresent() {
		s.Log.Warn("the broker has lost the session, so what it did not retain in the meantime is missed")
	}
	if c.link.SessionExpiry < s.Broker.SessionExpiry && !c.SessionPresent() {
		s.Log.Warn("the broker keeps the session for less time than was asked; after a longer absence, only what it retains is seen", "session_expiry", c.link.SessionExpiry)
	}
	s.Log.Info("following", "broker", s.Broker.URL.String(), "topics", strings.Join(s.Filters, " "), "resumed", c.SessionPresent())
	return nil
}

// note records the present problem, and reports whether the subscription had worked before.
func (s *Subscription) note(problem error) (worked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	worked = s.worked
	s.worked, s.problem = worked || problem == nil, problem
	return worked
}

// Problem says why the subscription is not in force now, if it is not.
func (s *Subscription) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.problem == nil && !s.worked {
		return errors.New("the broker has not been reached yet")
	}
	return s.problem
}
