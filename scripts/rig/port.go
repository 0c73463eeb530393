package rig

import (
	"math/rand/v2"
	"net"
	"strconv"

	"golang.org/x/sys/unix"
)

// Port is a TCP port.
type Port int

func (p Port) String() string { return strconv.Itoa(int(p)) }

// Addr is the port's address on loopback.
func (p Port) Addr() string { return p.At("127.0.0.1") }

// At is the port's address on the host with this IP address.
func (p Port) At(ip string) string { return net.JoinHostPort(ip, p.String()) }

// URL is the port as a plain MQTT broker on loopback.
func (p Port) URL() string { return "mqtt://" + p.Addr() }

// FreePort reserves a port until the test ends. It lies below the range that the
// kernel gives to outgoing connections, so it stays free while its server restarts.
func FreePort(t T) Port {
	t.Helper()
	const first, count, tries = 15000, 15000, 200
	for range tries {
		port := Port(first + rand.IntN(count))
		// An abstract socket is a lock that other test processes see, and that dies with this one.
		lock, err := net.Listen("unix", "@pulsegate-rig-port-"+port.String())
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if bindable(port) {
			return port
		}
	}
	t.Fatalf("no free port in %d tries", tries)
	return 0
}

// bindable does not listen, because a child that is forked meanwhile would keep
// the port busy until its exec.
func bindable(port Port) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil &&
		unix.Bind(fd, &unix.SockaddrInet4{Port: int(port)}) == nil
}
