package watch

import (
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

type socket struct{ syscall.RawConn }

func (s *socket) option(level, name int) (value int) {
	_ = s.Control(func(fd uintptr) { value, _ = unix.GetsockoptInt(int(fd), level, name) })
	return value
}

// accept returns the gateway's end of a loopback connection whose peer never reads.
func (b *box) accept() (*net.TCPConn, *socket) {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(b.t.Context(), "tcp", "127.0.0.1:0")
	b.check(err)
	defer listener.Close()
	peer, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", listener.Addr().String())
	b.check(err)
	accepted, err := listener.Accept()
	b.check(err)
	b.t.Cleanup(func() { _, _ = peer.Close(), accepted.Close() })
	conn := accepted.(*net.TCPConn)
	raw, err := conn.SyscallConn()
	b.check(err)
	return conn, &socket{RawConn: raw}
}

func (b *box) eventually(what string, holds func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("waited a minute for %s; the verdicts are %+v", what, slices.Collect(b.Verdicts))
		}
	}
}

func TestRealSocketOfAFrozenProgram(t *testing.T) {
	for name, flooded := range map[string]bool{"idle": false, "window closed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startBox(t, t.TempDir(), clocktest.Boot(1, today))
			b.check(b.Reconfigure(Config{Periods: []Period{{Devices: []string{"*"}, Every: time.Second}}}))
			conn, s := b.accept()
			if flooded {
				b.check(conn.SetWriteDeadline(time.Now().Add(300 * time.Millisecond)))
				_, _ = conn.Write(make([]byte, 32<<20))
			}
			var blind bool
			b.check(s.Control(func(fd uintptr) { blind = read(int(fd)).Blind }))
			b.connectOver("d", s).Published("gate/d/heartbeat", nil, b.clock.Now())

			b.eventually("probing", func() bool { return s.option(unix.SOL_SOCKET, unix.SO_KEEPALIVE) == 1 })
			b.eventually("a verdict", func() bool { return strings.Contains(b.story("d"), "failed") })
			want := "failed/hung"
			if blind { // as under qemu-user
				want = "failed/silent"
			}
			if !strings.HasSuffix(b.story("d"), want) {
				t.Fatalf("want %s; got %+v", want, slices.Collect(b.Verdicts))
			}
			b.eventually("the socket to be as it was", func() bool {
				return s.option(unix.SOL_SOCKET, unix.SO_KEEPALIVE) == 0 && s.option(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT) == 0
			})
		})
	}
}
