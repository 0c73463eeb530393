package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// trial is one run of one contender, in new processes and folders.
type trial struct {
	rig.T
	flags     flags
	row       row
	contender contender
	stateDir  string // for the broker, if not a temporary folder
	figures   map[figure]float64
}

// cost is what a broker spent on the timed part of a trial.
type cost struct {
	began     time.Time
	wall, cpu time.Duration
	written   int64
}

func (t *trial) timed(b broker, work func()) cost {
	if t.flags.Profile != "" && !t.contender.isMosquitto() {
		defer t.profile(b)()
	}
	written, own, cpu, began := b.BytesWritten(), t.ownCPU(), b.CPU(), time.Now()
	work()
	c := cost{began: began, wall: time.Since(began), cpu: b.CPU() - cpu, written: b.BytesWritten() - written}
	t.figures[brokerBusy] = 100 * c.cpu.Seconds() / c.wall.Seconds()
	t.figures[loadBusy] = 100 * (t.ownCPU() - own).Seconds() / c.wall.Seconds()
	return c
}

func (t *trial) perMessage(c cost, messages int) {
	t.figures[cpuPerMessage] = c.cpu.Seconds() * 1e6 / float64(messages)
}

func (t *trial) throughput(c cost, messages int) {
	t.perMessage(c, messages)
	t.figures[rate] = float64(messages) / c.wall.Seconds()
}

func (t *trial) ownCPU() time.Duration {
	var used unix.Timespec
	rig.Check(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used))
	return time.Duration(used.Nano())
}

// profile samples the broker's stacks from outside, the kernel's part included.
func (t *trial) profile(b broker) (stop func()) {
	rig.Check(t, os.MkdirAll(t.flags.Profile, 0o755))
	file := filepath.Join(t.flags.Profile, t.row.name+"."+t.contender.name+".perf")
	perf := rig.Start(t, rig.Cmd{Args: []string{
		"perf", "record", "--event=cpu-clock", "--freq=5000", "-g", "--no-buildid",
		"--delay=1", "--output=" + file, fmt.Sprint("--pid=", b.PID()),
	}})
	perf.WaitOutput("Events enabled") // which it says only when given a delay
	return func() {
		perf.Signal(syscall.SIGINT)
		perf.Wait()
	}
}
