package netwatch

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

func TestRealKernelKnowsLoopback(t *testing.T) {
	w, err := New(quiet)
	if err != nil {
		t.Fatal(err)
	}
	local := ip("127.0.0.1")
	if name, carrier, ok := w.InterfaceWith(local); name != "lo" || !carrier || !ok {
		t.Errorf("InterfaceWith: %q, carrier %v, ok %v", name, carrier, ok)
	}
	for _, dst := range []netip.Addr{local, ip("::ffff:127.0.0.1")} {
		if got, want := w.Paths(dst), []Path{{"lo", local, true}}; !slices.Equal(got, want) {
			t.Errorf("Paths(%v) = %v, want %v", dst, got, want)
		}
	}
	if got := w.Paths(netip.Addr{}); got != nil {
		t.Errorf("paths to no address: %v", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*settleAfter)
	defer cancel()
	if err := w.Run(ctx); err != nil || ctx.Err() == nil {
		t.Errorf("Run returned %v, with the context at %v", err, ctx.Err())
	}
}

func answer[Header unix.IfInfomsg | unix.IfAddrmsg](t *testing.T, header Header, attributes ...netlink.Attribute) netlink.Message {
	t.Helper()
	head, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		t.Fatal(err)
	}
	tail, err := netlink.MarshalAttributes(attributes)
	if err != nil {
		t.Fatal(err)
	}
	return netlink.Message{Data: append(head, tail...)}
}

func TestOddInterfacesAndAddressesAreRead(t *testing.T) {
	const up = unix.IFF_UP | unix.IFF_LOWER_UP
	name := func(s string) netlink.Attribute {
		return netlink.Attribute{Type: unix.IFLA_IFNAME, Data: []byte(s + "\x00")}
	}
	addr := func(kind uint16, s string) netlink.Attribute {
		return netlink.Attribute{Type: kind, Data: ip(s).AsSlice()}
	}
	v6 := func(flags uint8, s string) netlink.Message {
		return answer(t, unix.IfAddrmsg{Family: unix.AF_INET6, Prefixlen: 64, Index: 2, Flags: flags}, addr(unix.IFA_ADDRESS, s))
	}
	got, err := decodeLinks([]netlink.Message{
		answer(t, unix.IfInfomsg{Index: 9, Flags: up | unix.IFF_RUNNING | unix.IFF_POINTOPOINT}, name("ppp0")),
		answer(t, unix.IfInfomsg{Index: 2, Flags: up | unix.IFF_DORMANT}, name("wlan0")),
		answer(t, unix.IfInfomsg{Index: 3, Flags: unix.IFF_UP | unix.IFF_RUNNING},
			netlink.Attribute{Type: unix.IFLA_BROADCAST, Data: []byte{0xff, 0xff}}, name("wpan0")),
	}, []netlink.Message{
		answer(t, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: 9}, addr(unix.IFA_ADDRESS, "10.64.64.64"), addr(unix.IFA_LOCAL, "10.1.2.3")),
		answer(t, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 24, Index: 77}, addr(unix.IFA_LOCAL, "10.7.7.7")),
		answer(t, unix.IfAddrmsg{Family: unix.AF_MCTP, Index: 3}, netlink.Attribute{Type: unix.IFA_LOCAL, Data: []byte{8}}),
		v6(unix.IFA_F_TENTATIVE, "2001:db8::1"),
		v6(unix.IFA_F_TENTATIVE|unix.IFA_F_OPTIMISTIC, "2001:db8::2"),
		v6(unix.IFA_F_DADFAILED, "2001:db8::3"),
		v6(unix.IFA_F_DEPRECATED, "2001:db8::4"),
	})
	want := links{newLink(2, "wlan0", "2001:db8::2/64", "2001:db8::4/64"), newLink(3, "wpan0"), newLink(9, "ppp0", "10.1.2.3/32")}
	want[0].carrier, want[1].carrier = false, false
	if err != nil || !slices.EqualFunc(got, want, link.equal) {
		t.Errorf("got %v, %v\nwant %v", got, err, want)
	}
	if _, err := decodeLinks([]netlink.Message{{Data: []byte{0}}}, nil); err == nil {
		t.Error("a short message was accepted")
	}
}

func BenchmarkPaths(b *testing.B) {
	w, err := New(quiet)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		w.Paths(upstream)
	}
}
