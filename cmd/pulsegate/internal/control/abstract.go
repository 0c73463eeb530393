package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A read-only or full disk cannot take the socket's file, and that is when status
// is wanted most. An abstract socket then stands in, named after the folder.
// It has no permissions, so each end checks who holds the other.

func abstractAddress(dir *os.File) (address string, owner uint32, err error) {
	var stat unix.Stat_t
	err = unix.Fstat(int(dir.Fd()), &stat)
	return fmt.Sprintf("@pulsegate/%x/%x", stat.Dev, stat.Ino), stat.Uid, err
}

func listenAbstract(dir *os.File) (net.Listener, error) {
	address, owner, err := abstractAddress(dir)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", address)
	return abstractListener{listener, owner}, err
}

type abstractListener struct {
	net.Listener
	owner uint32
}

func (l abstractListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || trusted(conn, l.owner) {
			return conn, err
		}
		conn.Close()
	}
}

func dialAbstract(ctx context.Context, dir *os.File) (net.Conn, error) {
	address, owner, err := abstractAddress(dir)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err == nil && !trusted(conn, owner) {
		return nil, errors.Join(syscall.ECONNREFUSED, conn.Close())
	}
	return conn, err
}

// trusted reports whether the peer is root, this user, or the folder's owner.
func trusted(conn net.Conn, owner uint32) (ok bool) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		ok = err == nil && slices.Contains([]uint32{0, uint32(os.Geteuid()), owner}, peer.Uid)
	}) == nil && ok
}
