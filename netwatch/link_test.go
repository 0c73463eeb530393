package netwatch

import "testing"

func TestInterfaceWith(t *testing.T) {
	k := newFakeKernel()
	k.state = links{
		newLink(1, "lo", "127.0.0.1/8", "::1/128"),
		newLink(2, "eth0", "10.0.0.2/24", "10.0.1.2/24", "fe80::1/64"),
		newLink(3, "wlan0", "10.0.0.2/24", "2001:db8::2/64", "fe80::1/64"),
	}
	k.state[1].carrier = false
	w, err := newWatcher(quiet, k)
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[string]string{
		"127.0.0.2":       "lo",
		"10.0.1.2":        "eth0",
		"::ffff:10.0.1.2": "eth0",
		"10.0.0.2":        "wlan0", // the holder that has carrier
		"2001:db8::2":     "wlan0",
		"fe80::1%eth0":    "eth0",
		"fe80::1%2":       "eth0",
		"fe80::1%eth9":    "",
		"10.0.1.3":        "",
	} {
		name, carrier, ok := w.InterfaceWith(ip(addr))
		if name != want || ok != (want != "") || carrier != (ok && want != "eth0") {
			t.Errorf("%s: %q, carrier %v, ok %v; want %q", addr, name, carrier, ok, want)
		}
	}
	zoned := ip("fe80::1%wlan0")
	if n := testing.AllocsPerRun(10, func() { w.InterfaceWith(zoned) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
