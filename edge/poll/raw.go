package poll

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The system calls of this package, made raw.

func failure(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

func epollControl(set, op, fd int, want Interest) error {
	event := unix.EpollEvent{Events: uint32(want), Fd: int32(fd)}
	_, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(set), uintptr(op), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	return failure(errno)
}

// epollCheck does not wait, and so cannot fail on a valid set.
func epollCheck(set int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(set), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return events[:n]
}

// transfer is recvfrom or sendto, with no address.
func transfer(call uintptr, fd int, p []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// addressCall is accept4 or getsockname, which both fill in an address.
func addressCall(call uintptr, fd int, flags uintptr) (int, netip.AddrPort, unix.Errno) {
	var raw unix.RawSockaddrInet6 // the larger kind; both start with family and port
	size := uint32(unsafe.Sizeof(raw))
	result, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	if errno != 0 {
		return -1, netip.AddrPort{}, errno
	}
	address := netip.AddrFrom16(raw.Addr).Unmap()
	if raw.Family == unix.AF_INET {
		address = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr)
	}
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])
	return int(result), netip.AddrPortFrom(address, port), 0
}

// closeSocket does not block, since SO_LINGER is never set.
func closeSocket(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }
