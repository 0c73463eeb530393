package command

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// AWS IoT Core takes no more in one SUBSCRIBE.
const filtersPerRequest = 8

// Subscription asks for the commands, on every connection: a broker that
// says it has our session may have lost part of it.
type Subscription struct {
	Link                *link.Link
	Filters             []string
	History             *History
	Warnings            *status.Warnings
	Timeout, FirstRetry time.Duration
}

// Run asks until the broker agrees, and calls answered after each try.
func (s *Subscription) Run(ctx context.Context, answered func()) {
	again := backoff.Backoff{First: s.FirstRetry, Max: time.Hour}
	for {
		refused, err := s.request(ctx)
		// Any error but our own deadline means that the connection has ended.
		if ctx.Err() != nil || err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return
		}
		answered()
		switch {
		case err != nil:
			s.Warnings.Raise(status.SubscribeRefused, "commands may not come down, because the broker does not answer the subscription to %q", s.Filters)
		case len(refused) > 0:
			s.Warnings.Raise(status.SubscribeRefused, "no commands come down, because the broker refuses the subscription to %q; allow it, or remove the route", refused)
		default:
			s.Warnings.Clear(status.SubscribeRefused)
			return
		}
		if !wake.After(ctx, again.Next()) {
			return
		}
	}
}

func (s *Subscription) request(ctx context.Context) (refused []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	// The broker's session would keep a removed route's subscription for ever.
	gone := slices.DeleteFunc(s.History.subscriptions(), func(filter string) bool { return slices.Contains(s.Filters, filter) })
	s.History.setSubscriptions(s.Filters)
	for filters := range slices.Chunk(gone, filtersPerRequest) {
		if err := s.Link.Unsubscribe(ctx, filters...); err != nil {
			return nil, err
		}
	}
	for filters := range slices.Chunk(s.Filters, filtersPerRequest) {
		some, err := s.Link.Subscribe(ctx, 1, filters...)
		if err != nil {
			return nil, err
		}
		refused = append(refused, some...)
	}
	return refused, nil
}
