package rig

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the processor time that the process has used, in the kernel too.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	const schedulerClock = 2 // with the pid, as clock_getcpuclockid(3) puts them together
	var used unix.Timespec
	Check(p.t, unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// RSS returns the process's resident memory in bytes.
func (p *Process) RSS() int64 { return p.counter("status", "VmRSS") << 10 }

// AnonymousRSS returns the part of RSS that the kernel cannot read again from a file.
func (p *Process) AnonymousRSS() int64 { return p.counter("status", "RssAnon") << 10 }

// PeakRSS returns the most that RSS has been.
func (p *Process) PeakRSS() int64 { return p.counter("status", "VmHWM") << 10 }

// BytesWritten returns how much the process has sent toward a disk.
func (p *Process) BytesWritten() int64 { return p.counter("io", "write_bytes") }

// Descriptors counts the process's open files and sockets.
func (p *Process) Descriptors() int { return len(p.list("fd")) }

// Wakeups counts how often the process's threads have gone to sleep.
func (p *Process) Wakeups() (total int64) {
	for _, thread := range p.list("task") {
		total += p.counter("task/"+thread.Name()+"/status", "voluntary_ctxt_switches")
	}
	return total
}

func (p *Process) list(dir string) []os.DirEntry {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/%s", p.PID(), dir))
	Check(p.t, err)
	return entries
}

func (p *Process) counter(file, name string) int64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), file))
	Check(p.t, err)
	_, rest, found := strings.Cut(string(text), "\n"+name+":")
	if !found {
		p.t.Fatalf("process %d has no %s: has it exited?", p.PID(), name)
	}
	value, err := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
	Check(p.t, err)
	return value
}

// RaiseFileLimit lets this process, and those that it starts, open n files.
func RaiseFileLimit(t T, n uint64) {
	t.Helper()
	var limit unix.Rlimit
	Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Max < n {
		t.Fatalf("%d open files are needed and %d allowed: raise ulimit -Hn", n, limit.Max)
	}
	limit.Cur = limit.Max
	Check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
}
