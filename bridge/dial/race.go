package dial

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

// race tries endpoints one after another, without giving up on the earlier
// ones, and keeps the first success (RFC 8305, 5).
type race[T any] struct {
	stagger time.Duration // the head start of each try over the next
	// again is the wait before the endpoints that have not answered are tried once
	// more, beside their first tries. It doubles each time.
	again   time.Duration
	try     func(context.Context, endpoint) (T, error) // returns when its context ends
	discard func(T)                                    // takes a success that came too late
}

// run needs at least one endpoint.
func (r race[T]) run(ctx context.Context, endpoints []endpoint) (winner T, at endpoint, err error) {
	type result struct {
		value T
		at    endpoint
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	results, running := make(chan result), 0
	defer func() {
		for cancel(); running > 0; running-- {
			late := <-results
			if late.err == nil {
				r.discard(late.value)
			}
		}
	}()
	queue, silent := endpoints, slices.Clone(endpoints)
	for len(queue) > 0 || running > 0 {
		if len(queue) > 0 {
			e := queue[0]
			queue, running = queue[1:], running+1
			go func() {
				value, err := r.try(ctx, e)
				results <- result{value, e, err}
			}()
		}
		wait := r.stagger
		if len(queue) == 0 {
			wait = r.again
		}
		select {
		case <-time.After(wait):
			if len(queue) == 0 {
				queue, r.again = slices.Clone(silent), 2*r.again
			}
		case ended := <-results:
			running--
			if ended.err == nil {
				return ended.value, ended.at, nil
			}
			silent = slices.DeleteFunc(silent, func(e endpoint) bool { return e == ended.at })
			if err == nil || errors.Is(ended.err, syscall.ECONNREFUSED) {
				err = ended.err
			}
		}
	}
	return winner, endpoint{}, err
}
