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
	var timex unix.Timex
	_, err := unix.Adjtimex(&timex)
	reading := Reading{Synced: err == nil && isDisciplined(&timex), Battery: k.battery}
	// Being descheduled between the two clocks would look like a step.
	for {
		reading.At, reading.Wall = k.Now(), time.Now()
		if k.Now().Sub(reading.At) < time.Millisecond {
			return reading
		}
	}
}

// isDisciplined reports whether a time service is steering the clock. The
// kernel's STA_UNSYNC does not tell: chrony leaves it set unless it has rtcsync.
func isDisciplined(t *unix.Timex) bool {
	const unknownError = 16_000_000 // microseconds; the kernel's ceiling, and its value at boot
	// BusyBox's ntpd gives the kernel offsets to work off, and never an error.
	return t.Maxerror < unknownError || t.Status&unix.STA_PLL != 0 && t.Offset != 0
}
