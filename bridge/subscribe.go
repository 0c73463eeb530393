package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// AWS IoT Core takes no more in one SUBSCRIBE.
const filtersPerRequest = 8

// startSubscribing asks for the commands, on every connection: a broker that
// says it has our session may have lost part of it.
func (s *session) startSubscribing(ctx context.Context) {
	s.subscribed = make(chan struct{})
	if s.subscribe.shunned(s.started) {
		close(s.subscribed)
		return
	}
	patience, answered := 2*s.window.patience(0), sync.OnceFunc(func() { close(s.subscribed) })
	s.helpers.Go(func() {
		again := backoff.Backoff{First: 4 * s.timing.firstShun, Max: time.Hour}
		for {
			refused, err := s.requestCommands(ctx, patience)
			// Any error but our own deadline means that the connection has ended.
			if ctx.Err() != nil || err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return
			}
			answered()
			switch {
			case err != nil:
				s.warnings.raise(warnSubscribe, "commands may not come down, because the broker does not answer the subscription to %q", s.config.Routes.subscriptions())
			case len(refused) > 0:
				s.warnings.raise(warnSubscribe, "no commands come down, because the broker refuses the subscription to %q; allow it, or remove the route", refused)
			default:
				s.warnings.clear(warnSubscribe)
				return
			}
			if !wake.After(ctx, again.Next()) {
				return
			}
		}
	})
}

// subscribing reports whether the first SUBSCRIBE awaits its answer.
func (s *session) subscribing() bool {
	select {
	case <-s.subscribed:
		return false
	default:
		return s.subscribed != nil
	}
}

func (s *session) requestCommands(ctx context.Context, patience time.Duration) (refused []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	wanted := s.config.Routes.subscriptions()
	// The broker's session would keep a removed route's subscription for ever.
	gone := slices.DeleteFunc(s.history.subscriptions(), func(filter string) bool { return slices.Contains(wanted, filter) })
	s.history.setSubscriptions(wanted)
	for filters := range slices.Chunk(gone, filtersPerRequest) {
		if err := s.conn.Unsubscribe(ctx, filters...); err != nil {
			return nil, err
		}
	}
	for filters := range slices.Chunk(wanted, filtersPerRequest) {
		some, err := s.conn.Subscribe(ctx, 1, filters...)
		if err != nil {
			return nil, err
		}
		refused = append(refused, some...)
	}
	return refused, nil
}
