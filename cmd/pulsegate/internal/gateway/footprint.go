package gateway

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// UseOneCore keeps the process on one core, unless GOMAXPROCS says otherwise, and
// returns the switch that lends it the rest. The gateway's work passes between a
// few goroutines in turn, and waking a second core for each costs a quarter more CPU.
func UseOneCore() (useAll func(bool)) {
	if os.Getenv("GOMAXPROCS") != "" {
		return nil
	}
	all := runtime.GOMAXPROCS(1)
	return func(wanted bool) {
		if wanted {
			runtime.GOMAXPROCS(all)
		} else {
			runtime.GOMAXPROCS(1)
		}
	}
}

// A backlog this deep fills the bridge's window when it drains.
const deepBacklog = 20_000

// collectEarly trades some CPU for memory, unless GOGC says otherwise. Left
// alone, the heap grows to twice what a full window holds.
func collectEarly(early bool) {
	switch {
	case os.Getenv("GOGC") != "":
	case early:
		debug.SetGCPercent(25)
	default:
		debug.SetGCPercent(100)
	}
}

// ShedStartupPages unmaps the pages of the executable that are unchanged copies
// of its file. Start-up touches most of them, and a running gateway few. The
// kernel keeps them in its cache, from which it may now evict them first, and
// maps again those that are used.
func ShedStartupPages() error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	mappings, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return err
	}
	for _, r := range cleanRanges(string(mappings), executable) {
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, r.start, r.end-r.start, unix.MADV_DONTNEED); errno != 0 {
			return os.NewSyscallError("madvise", errno)
		}
	}
	return nil
}

type addressRange struct{ start, end uintptr }

// cleanRanges returns the read-only mappings of path, less any that the loader
// or a debugger has written to, since those writes would be lost.
func cleanRanges(smaps, path string) (clean []addressRange) {
	var r addressRange
	readOnly := false
	for line := range strings.Lines(smaps) {
		if strings.HasSuffix(line, " "+path+"\n") {
			var permissions string
			_, err := fmt.Sscanf(line, "%x-%x %s", &r.start, &r.end, &permissions)
			readOnly = err == nil && !strings.Contains(permissions, "w")
		} else if written, ok := strings.CutPrefix(line, "Anonymous:"); ok {
			if readOnly && strings.TrimSpace(written) == "0 kB" {
				clean = append(clean, r)
			}
			readOnly = false
		}
	}
	return clean
}
