package gateway

import (
	"context"
	"errors"
	"slices"
)

// part runs until its context ends.
type part func(context.Context) error

// runInOrder runs all parts until ctx ends or one of them fails, and then stops
// them one at a time, the last first.
func runInOrder(ctx context.Context, parts []part) (err error) {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	var stops []func() error
	for _, run := range parts {
		own, cancel := context.WithCancel(context.WithoutCancel(ctx))
		result := make(chan error, 1)
		go func() {
			err := run(own)
			if err != nil {
				fail()
			}
			result <- err
		}()
		stops = append(stops, func() error { cancel(); return <-result })
	}
	<-ctx.Done()
	for _, stop := range slices.Backward(stops) {
		err = errors.Join(err, stop())
	}
	return err
}
