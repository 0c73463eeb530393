package rig

import (
	"bytes"
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// SlowCable joins two hosts with a point-to-point link that delays every packet,
// SYNs and datagrams included, by half of rtt. Both ends have the given name.
func SlowCable(name string, a *Host, aAddress string, b *Host, bAddress string, rtt time.Duration) {
	a.t.Helper()
	near, far := a.tun(name, aAddress), b.tun(name, bAddress)
	ctx, cancel := context.WithCancel(context.Background())
	var work sync.WaitGroup
	for _, ends := range [][2]*os.File{{near, far}, {far, near}} {
		inTransit := make(chan chunk, 1<<12)
		work.Go(func() {
			defer close(inTransit)
			for packet := make([]byte, 2048); ; {
				n, err := ends[0].Read(packet)
				if err != nil {
					return
				}
				inTransit <- chunk{bytes.Clone(packet[:n]), time.Now().Add(rtt / 2)}
			}
		})
		work.Go(func() {
			for c := range inTransit {
				wake.After(ctx, time.Until(c.due))
				_, _ = ends[1].Write(c.data) // a link may lose a packet
			}
		})
	}
	a.t.Cleanup(func() {
		cancel()
		_, _ = near.Close(), far.Close()
		work.Wait()
	})
}

func (h *Host) tun(name, address string) *os.File {
	h.t.Helper()
	request, err := unix.NewIfreq(name)
	Check(h.t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	var fd int
	Check(h.t, h.Do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	}))
	Check(h.t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	(&NIC{Host: h, Name: name}).configure(address)
	return os.NewFile(uintptr(fd), name)
}
