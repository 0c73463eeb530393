package clock

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A real step is seen by `make test-vm`, whose clock is its own.

type scriptedTimer []error

func (s *scriptedTimer) Read(p []byte) (int, error) {
	err := (*s)[0]
	*s = (*s)[1:]
	if err != nil {
		return 0, &os.PathError{Op: "read", Path: "timerfd", Err: err}
	}
	return len(p), nil
}

func TestEachStepIsRelayedAndExpiryIsNoStep(t *testing.T) {
	steps := 0
	err := relaySteps(&scriptedTimer{unix.ECANCELED, nil, unix.ECANCELED, unix.EIO}, func() { steps++ })
	if steps != 2 || !errors.Is(err, unix.EIO) {
		t.Errorf("%d steps, then %v; want 2, then EIO", steps, err)
	}
}

func TestWatchEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := Watch(ctx, func() { t.Error("a step, with the clock left alone") }); err != nil || ctx.Err() == nil {
		t.Errorf("returned %v, with the context at %v", err, ctx.Err())
	}
}
