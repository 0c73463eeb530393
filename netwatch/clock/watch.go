package clock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// Watch calls stepped each time that the wall clock is set, until ctx ends,
// and then returns nil. Slewing does not count. Waking from suspend does.
func Watch(ctx context.Context, stepped func()) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("watch the clock: timerfd_create: %w", err)
	}
	timer := os.NewFile(uintptr(fd), "timerfd")
	defer timer.Close()

	// The timer exists to be cancelled, which the kernel goes on doing after it has
	// expired. So 2038, the latest time that a 32-bit box can name, serves for ever.
	expiry := unix.ItimerSpec{Value: unix.Timespec{Sec: math.MaxInt32}}
	err = unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &expiry, nil)
	if errors.Is(err, unix.ECANCELED) {
		stepped() // set since timerfd_create; the timer is armed all the same
	} else if err != nil {
		return fmt.Errorf("watch the clock: timerfd_settime: %w", err)
	}

	defer context.AfterFunc(ctx, func() { timer.Close() })()
	if err := relaySteps(timer, stepped); ctx.Err() == nil {
		return fmt.Errorf("watch the clock: %w", err)
	}
	return nil
}

func relaySteps(timer io.Reader, stepped func()) error {
	var expirations [8]byte
	for {
		if _, err := timer.Read(expirations[:]); errors.Is(err, unix.ECANCELED) {
			stepped()
		} else if err != nil {
			return err
		}
	}
}
