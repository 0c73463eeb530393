//go:build system

package system

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// netwatchFamily is a box with Ethernet and LTE, in one IP version.
type netwatchFamily struct {
	flag, bits             string
	eth, ethRouter         string
	lte, lteRouter, remote string
}

var (
	netwatchIPv4 = netwatchFamily{"-4", "/24", "10.1.0.2", "10.1.0.1", "10.2.0.2", "10.2.0.1", "198.51.100.7"}
	netwatchIPv6 = netwatchFamily{"-6", "/64", "fd01::2", "fe80::1", "fd02::2", "fd02::1", "2001:db8::7"}
)

type netwatchBox struct {
	*netwatch.Watcher
	netwatchFamily
	t    testing.TB
	host *rig.Host
	nic  *rig.NIC
	wake <-chan struct{}
}

func startNetwatch(t testing.TB, f netwatchFamily) *netwatchBox {
	b := &netwatchBox{netwatchFamily: f, t: t, host: rig.NewHost(t)}
	far := rig.NewHost(t)
	b.host.Sysctl("net/ipv6/conf/default/accept_dad", "0") // or addresses would go on appearing
	rig.Cable(b.host, "lan0", "192.168.1.1/24", far, "lan0", "")
	rig.Cable(b.host, "lte0", f.lte+f.bits, far, "lte0", "")
	b.nic = rig.Cable(b.host, "eth0", f.eth+f.bits, far, "eth0", "")
	b.host.IP("route add default via %s dev eth0 metric 10\nroute add default via %s dev lte0 metric 20", f.ethRouter, f.lteRouter)

	rig.Check(t, b.host.Do(func() (err error) {
		b.Watcher, err = netwatch.New(slog.New(slog.DiscardHandler))
		return err
	}))
	b.wake = b.Subscribe()
	done := make(chan error, 1)
	go func() { done <- b.host.Do(func() error { return b.Run(t.Context()) }) }()
	t.Cleanup(func() { rig.Check(t, <-done) })
	b.expect(f.remote, "eth0 "+f.eth, "lte0 "+f.lte)
	b.wakesUntilQuiet()
	return b
}

func (b *netwatchBox) paths(dst string) (described []string) {
	for _, p := range b.Paths(netip.MustParseAddr(dst)) {
		text := fmt.Sprint(p.Interface, " ", p.Source)
		if !p.Carrier {
			text += " dead"
		}
		described = append(described, text)
	}
	return described
}

func (b *netwatchBox) expect(dst string, want ...string) {
	b.t.Helper()
	if got := b.paths(dst); !slices.Equal(got, want) {
		b.t.Fatalf("paths to %s: %q, want %q", dst, got, want)
	}
}

// await looks only when woken, as the bridge does.
func (b *netwatchBox) await(want ...string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), rig.Patience)
	defer cancel()
	for got := []string{"no wake-up"}; !slices.Equal(got, want); got = b.paths(b.remote) {
		select {
		case <-b.wake:
		case <-ctx.Done():
			b.t.Fatalf("paths: %q, want %q", got, want)
		}
	}
	b.wakesUntilQuiet()
}

func (b *netwatchBox) wakesUntilQuiet() (n int) {
	for ; ; n++ {
		select {
		case <-b.wake:
		case <-time.After(150 * time.Millisecond):
			return n
		}
	}
}

func netwatchEachFamily(t *testing.T, test func(b *netwatchBox, eth, lte string)) {
	t.Parallel()
	for name, f := range map[string]netwatchFamily{"IPv4": netwatchIPv4, "IPv6": netwatchIPv6} {
		t.Run(name, func(t *testing.T) { test(startNetwatch(t, f), "eth0 "+f.eth, "lte0 "+f.lte) })
	}
}

func TestNetwatchFollowsCarrierRouteAndAddress(t *testing.T) {
	netwatchEachFamily(t, func(b *netwatchBox, eth, lte string) {
		b.expect(b.eth, "lo "+b.eth)

		b.nic.Peer.Down()
		b.await(eth+" dead", lte) // the kernel still prefers the dead route
		if name, carrier, ok := b.InterfaceWith(netip.MustParseAddr(b.eth)); name != "eth0" || carrier || !ok {
			b.t.Errorf("InterfaceWith: %q, carrier %v, ok %v", name, carrier, ok)
		}
		b.nic.Peer.Up()
		b.await(eth, lte)

		b.host.IP("route del default via %s dev eth0", b.ethRouter)
		b.await(lte)
		b.host.IP("route add default via %s dev eth0 metric 30", b.ethRouter)
		b.await(lte, eth)

		b.host.IP("link set lte0 down") // IPv4 sends no event for the route
		b.await(eth)
		for _, kind := range []string{"blackhole", "unreachable", "prohibit"} {
			b.host.IP("route add %s %s", kind, b.remote)
			if paths := b.paths(b.remote); len(paths) != 0 {
				b.t.Errorf("paths past a route of type %s: %q", kind, paths)
			}
			b.host.IP("route del %s %s", kind, b.remote)
		}
		b.await(eth)

		b.host.IP("address del %s dev eth0", b.eth+b.bits) // IPv6 keeps the route, and a link-local address
		b.await()
		if _, _, ok := b.InterfaceWith(netip.MustParseAddr(b.eth)); ok {
			b.t.Error("a deleted address is still known")
		}
	})
}

func TestNetwatchFollowsPolicyRouting(t *testing.T) {
	netwatchEachFamily(t, func(b *netwatchBox, eth, lte string) {
		b.host.IP("route del default via %[1]s dev lte0\nroute add default via %[1]s dev lte0 table 7", b.lteRouter)
		b.await(eth)
		b.host.Run("ip", b.flag, "rule", "add", "from", b.lte, "lookup", "7")
		b.await(eth, lte)
		b.host.Run("ip", b.flag, "rule", "add", "to", b.remote, "lookup", "7")
		b.await(lte, eth)
	})
}

// As on OpenWrt with a delegated prefix: the route names its sources, and the only address is the LAN's.
func TestNetwatchFindsASourceSpecificRoute(t *testing.T) {
	t.Parallel()
	b := startNetwatch(t, netwatchIPv6)
	b.host.IP("route del default via %s\nroute del default via %s dev eth0\naddress del %s dev eth0", b.lteRouter, b.ethRouter, b.eth+b.bits)
	b.await()
	b.host.IP("address add fd03::1/64 dev lan0\nroute add default from fd03::/56 via %s dev eth0", b.ethRouter)
	b.await("eth0 fd03::1")
}

func TestNetwatchKeepsToTheZone(t *testing.T) {
	t.Parallel()
	b := startNetwatch(t, netwatchIPv6)
	if got := b.paths("fe80::1%lte0"); len(got) != 1 || !strings.HasPrefix(got[0], "lte0 fe80:") {
		t.Errorf("paths: %q, want lte0 alone, from its link-local address", got)
	}
}

func TestNetwatchCountsATunnelOfUnknownStateAsUp(t *testing.T) {
	t.Parallel()
	b := startNetwatch(t, netwatchIPv4)
	var tunnel *os.File
	rig.Check(t, b.host.Do(func() error {
		request, err := unix.NewIfreq("tun0")
		if err != nil {
			return err
		}
		if tunnel, err = os.OpenFile("/dev/net/tun", os.O_RDWR, 0); err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TUN)
		return unix.IoctlIfreq(int(tunnel.Fd()), unix.TUNSETIFF, request)
	}))
	defer tunnel.Close()
	b.host.IP("address add 10.3.0.2 peer 10.64.64.64 dev tun0\nlink set tun0 up\nroute add default dev tun0 metric 15")
	if link := b.host.Run("ip", "link", "show", "tun0"); !strings.Contains(link, "state UNKNOWN") {
		t.Fatalf("this is no test of an unknown state: %s", link)
	}
	b.await("eth0 "+b.eth, "tun0 10.3.0.2", "lte0 "+b.lte)
	tunnel.Close()
	b.await("eth0 "+b.eth, "lte0 "+b.lte)
}

func TestNetwatchSleepsThroughABigRoutingTableAndSurvivesLostEvents(t *testing.T) {
	t.Parallel()
	b := startNetwatch(t, netwatchIPv4)
	routes := func(verb string) string {
		var batch strings.Builder
		for i := range 20_000 {
			fmt.Fprintf(&batch, "route %s 100.64.%d.%d via 192.168.1.2\n", verb, i/256, i%256)
		}
		return batch.String()
	}
	b.host.IP("%s", routes("add"))
	if n := b.wakesUntilQuiet(); n != 0 {
		t.Errorf("%d wake-ups for routes that do not matter", n)
	}

	// The one change that matters comes last, when the queue has overflowed.
	b.host.IP("%sroute del default dev eth0", routes("del"))
	b.await("lte0 " + b.lte)
	dropped := false
	for _, socket := range strings.Split(b.host.Run("cat", "/proc/net/netlink"), "\n")[1:] {
		columns := strings.Fields(socket)
		dropped = dropped || len(columns) > 8 && columns[8] != "0"
	}
	if !dropped {
		t.Error("the kernel dropped no event, so this is no test of ENOBUFS")
	}
}

func TestNetwatchIsNotStormedByAFlappingLink(t *testing.T) {
	t.Parallel()
	b := startNetwatch(t, netwatchIPv4)
	began := time.Now()
	flapping := rig.Start(t, rig.Cmd{Host: b.host, Args: []string{"ip", "-batch", "-"},
		Stdin: strings.NewReader(strings.Repeat("link set lan0 down\nlink set lan0 up\n", 300) + "link set lan0 down\n")})
	wakes := 0
	for flapping.Running() {
		wakes += b.wakesUntilQuiet()
	}
	if limit := 10 + int(25*time.Since(began).Seconds()); wakes > limit || flapping.Wait().Code != 0 {
		t.Errorf("%d wake-ups in %v, want at most %d", wakes, time.Since(began), limit)
	}
	rig.Eventually(t, "the link's last state", func() bool {
		_, carrier, ok := b.InterfaceWith(netip.MustParseAddr("192.168.1.1"))
		return ok && !carrier
	})
}

// BenchmarkNetwatchCarrier flaps a link faster than the kernel announces, and
// measures from the start of ip(8) to the wake-up.
func BenchmarkNetwatchCarrier(b *testing.B) {
	box := startNetwatch(b, netwatchIPv4)
	worst := map[string]time.Duration{}
	for b.Loop() {
		for _, state := range []string{"down", "up"} {
			began := time.Now()
			rig.Start(b, rig.Cmd{Host: box.nic.Peer.Host, Args: []string{"ip", "link", "set", "eth0", state}})
			<-box.wake
			worst[state] = max(worst[state], time.Since(began))
			box.wakesUntilQuiet()
		}
	}
	b.ReportMetric(0, "ns/op")
	for state, delay := range worst {
		b.ReportMetric(1000*delay.Seconds(), "worst-ms-"+state)
	}
}
