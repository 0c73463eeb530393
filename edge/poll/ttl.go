package poll

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// FirstTTL returns the TTL or hop limit of the connection's SYN, or zero if the
// kernel does not tell. It tells only once.
func (s *Socket) FirstTTL() uint8 {
	const ipv4TTL, ipv6HopLimit = 8, 7 // offsets in the IP header
	var headers [256]byte
	size := uint32(len(headers))
	// x/sys has no getsockopt for bytes that may hold a zero.
	_, _, errno := unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(s.fd), unix.IPPROTO_TCP, unix.TCP_SAVED_SYN,
		uintptr(unsafe.Pointer(&headers)), uintptr(unsafe.Pointer(&size)), 0)
	switch {
	case errno != 0 || size <= ipv4TTL:
		return 0
	case headers[0]>>4 == 6:
		return headers[ipv6HopLimit]
	}
	return headers[ipv4TTL]
}
