package main

import (
	"slices"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// machine is what a broker under test runs on. The zero value is this one, as it is.
type machine struct{ wrapper, env []string }

// smallBox has a Pi's lack of AES instructions, an SD card's syncs and a router's
// memory, on one of this machine's cores. It needs root.
func smallBox(t rig.T) machine {
	return machine{
		env: []string{"GODEBUG=cpu.aes=off", "OPENSSL_ia32cap=~0x200000200000000"},
		wrapper: slices.Concat(
			// With -D the broker keeps the process id, so its CPU time is its own.
			[]string{"strace", "-D", "-f", "--seccomp-bpf", "-qq", "-o", "/dev/null", "-e", "signal=none",
				"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=20ms"},
			rig.NewCgroup(t, 128<<20).Wrapper(),
			[]string{"taskset", "--cpu-list", "0"},
		),
	}
}

// onSmallBox returns the named rows again, for a small box.
func onSmallBox(all []row, names ...string) (small []row) {
	for _, r := range all {
		if slices.Contains(names, r.name) {
			r.name, r.title, r.smallBox = "small-"+r.name, "on a small box: "+r.title, true
			small = append(small, r)
		}
	}
	return small
}
