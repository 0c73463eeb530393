package rig

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Host is a network namespace. It has no name, so nothing of it outlives this
// process. A nil *Host is this machine, on which only Do, Dial and Listen work.
type Host struct {
	t  T
	ns *os.File
}

// NewHost returns a host that has only loopback. It needs root.
func NewHost(t T) *Host {
	t.Helper()
	h := &Host{t: t}
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		h.ns, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		t.Fatalf("make a network namespace, which needs root: %v", err)
	}
	t.Cleanup(func() { _ = h.ns.Close() })
	h.IP("link set lo up")
	return h
}

const threadNamespace = "/proc/thread-self/ns/net"

// visit runs f on this thread, between enter and a return to where the thread was.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic("a thread is stranded in a test's namespace: " + err.Error())
		}
	}()
	return f()
}

// Do runs f on the host. Sockets that f opens stay there; goroutines that it
// starts are not there.
func (h *Host) Do(f func() error) error {
	if h == nil {
		return f()
	}
	return visit(func() error { return unix.Setns(int(h.ns.Fd()), unix.CLONE_NEWNET) }, f)
}

// Dial connects from the host to an IP address and port. Like a small device,
// it sends no TCP keepalives.
func (h *Host) Dial(address string) (conn net.Conn, err error) {
	err = h.Do(func() error {
		conn, err = (&net.Dialer{Timeout: Patience / 6, KeepAlive: -1}).Dial("tcp", address)
		return err
	})
	return conn, err
}

// Listen listens for TCP on the host.
func (h *Host) Listen(address string) (listener net.Listener, err error) {
	err = h.Do(func() error {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

// bind is where a server listens: on this machine, never beyond loopback.
func (h *Host) bind(port Port) string {
	if h == nil {
		return port.Addr()
	}
	return port.At("")
}

// Run runs a program that has to succeed, and returns its standard output.
func (h *Host) Run(args ...string) string {
	h.t.Helper()
	return Must(h.t, Cmd{Host: h, Args: args})
}

// IP runs commands of ip(8), one a line, such as "route add default via %s".
func (h *Host) IP(format string, args ...any) {
	h.t.Helper()
	h.script([]string{"ip", "-batch", "-"}, fmt.Sprintf(format, args...))
}

// Nft runs an nftables script.
func (h *Host) Nft(format string, args ...any) {
	h.t.Helper()
	h.script([]string{"nft", "-f", "/dev/stdin"}, fmt.Sprintf(format, args...))
}

func (h *Host) script(args []string, text string) {
	h.t.Helper()
	if result := Try(h.t, Cmd{Host: h, Args: args, Stdin: strings.NewReader(text + "\n")}); result.Code != 0 {
		h.t.Fatalf("%s: %s\n%s", args[0], text, result.Stderr)
	}
}

// Sysctl sets a network setting, such as "net/ipv4/ip_forward".
func (h *Host) Sysctl(name, value string) {
	h.t.Helper()
	if !strings.HasPrefix(name, "net/") {
		h.t.Fatalf("%s is not under net/, so it would change the whole machine", name)
	}
	Check(h.t, h.Do(func() error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }))
}
