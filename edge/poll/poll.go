// Package poll lets one goroutine serve many TCP sockets, so that an idle
// connection costs neither a stack nor a buffer.
//
// Its system calls never block, so they are made raw: telling the scheduler
// about each would wake its monitor thread, which costs more than the call.
package poll

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Interest says which events are wanted from a socket, or which happened.
type Interest uint32

// The kinds of event. Edges asks to be told only of changes.
const (
	Readable Interest = unix.EPOLLIN
	Writable Interest = unix.EPOLLOUT
	Edges    Interest = unix.EPOLLET
)

// Event is news of one descriptor.
type Event struct {
	FD    int
	Ready Interest
}

// Poller is an epoll set, nested in the runtime's own so that waiting on it
// holds no thread. Only Wake is safe for concurrent use.
type Poller struct {
	fd int
	// gate is a second set between the two. Closing it is the only way to keep
	// each event from waking the runtime.
	gate     int
	shut     bool
	file     *os.File // of the gate
	raw      syscall.RawConn
	collect  func(uintptr) bool
	deadline time.Time
	woken    atomic.Bool
	kernel   [256]unix.EpollEvent
	events   []Event
}

// New returns an empty set.
func New() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	gate, gateErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	// Being non-blocking makes os hand the gate to the runtime.
	err = cmp.Or(err, gateErr, unix.SetNonblock(gate, true), epollControl(gate, unix.EPOLL_CTL_ADD, fd, Readable))
	p := &Poller{fd: fd, gate: gate, file: os.NewFile(uintptr(gate), "epoll")}
	p.collect = func(uintptr) bool { return !p.shut && len(p.Poll()) > 0 }
	if err == nil {
		p.raw, err = p.file.SyscallConn()
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	return p, nil
}

// Close frees the set.
func (p *Poller) Close() {
	p.file.Close()
	unix.Close(p.fd)
}

// Watch changes what is wanted from fd. With no interest it leaves the set,
// because a hang-up is reported whether or not it is wanted.
func (p *Poller) Watch(fd int, was, now Interest) error {
	op := unix.EPOLL_CTL_MOD
	switch {
	case was == now:
		return nil
	case was == 0:
		op = unix.EPOLL_CTL_ADD
	case now == 0:
		op = unix.EPOLL_CTL_DEL
	}
	return os.NewSyscallError("epoll_ctl", epollControl(p.fd, op, fd, now))
}

// Poll returns the events that are there now. They are valid until the next
// Poll or Wait.
func (p *Poller) Poll() []Event {
	p.events = p.events[:0]
	for _, event := range epollCheck(p.fd, p.kernel[:]) {
		ready := Interest(event.Events)
		if ready&(unix.EPOLLERR|unix.EPOLLHUP) != 0 {
			ready = Readable | Writable // either call returns the cause
		}
		p.events = append(p.events, Event{FD: int(event.Fd), Ready: ready})
	}
	return p.events
}

// Wait is Poll, but waits for an event, for Wake or for the deadline. The zero
// deadline is none.
func (p *Poller) Wait(deadline time.Time) []Event { return p.wait(deadline, false) }

// Coalesce is Wait, but lets events gather: only Wake or the deadline ends it.
func (p *Poller) Coalesce(deadline time.Time) []Event { return p.wait(deadline, true) }

func (p *Poller) wait(deadline time.Time, shut bool) []Event {
	if shut != p.shut {
		p.shut = shut
		want := Readable
		if shut {
			want = 0
		}
		_ = epollControl(p.gate, unix.EPOLL_CTL_MOD, p.fd, want) // changing what is there cannot fail
	}
	if !deadline.Equal(p.deadline) {
		p.deadline = deadline
		_ = p.file.SetReadDeadline(deadline) // fails only once closed
	}
	if p.woken.Swap(false) || p.raw.Read(p.collect) != nil {
		p.woken.Store(false)
		p.deadline = longAgo // what Wake leaves behind
		return p.Poll()
	}
	return p.events
}

var longAgo = time.Unix(1, 0)

// Wake ends the present Wait, or else the next.
func (p *Poller) Wake() {
	if !p.woken.Swap(true) {
		_ = p.file.SetReadDeadline(longAgo) // fails only once closed
	}
}
