package clock

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// System returns a clock on the kernel's time.
func System() (*Clock, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, fmt.Errorf("read the boot id (is /proc mounted?): %w", err)
	}
	hash := fnv.New64a()
	hash.Write(id)
	// The file is absent on a box with no battery clock.
	fromRTC, _ := os.ReadFile("/sys/class/rtc/rtc0/hctosys")
	return New(kernel{boot: BootID(hash.Sum64() | 1), battery: bytes.HasPrefix(fromRTC, []byte("1"))}), nil
}

type kernel struct {
	boot    BootID
	battery bool
}

func (k kernel) Boot() BootID { return k.boot }

func (kernel) Now() Instant {
	var now unix.Timespec
	// A call that is not raw wakes the runtime's monitor thread, which doubles the
	// cost of a lone heartbeat. It fails only on kernels too old for Go.
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&now)), 0)
	return Instant(now.Nano())
}

func (k kernel) Read() Reading {
	state, err := unix.Adjtimex(&unix.Timex{})
	reading := Reading{Synced: err == nil && state != unix.TIME_ERROR, Battery: k.battery}
	// Being descheduled between the two clocks would look like a step.
	for {
		reading.At, reading.Wall = k.Now(), time.Now()
		if k.Now().Sub(reading.At) < time.Millisecond {
			return reading
		}
	}
}
