package rig

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Cgroup bounds the memory of the programs in it, their page cache included. It needs root.
type Cgroup struct{ Dir string }

// NewCgroup makes one with a limit in bytes.
func NewCgroup(t T, limit int64) *Cgroup {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	Check(t, err)
	// In version 2, only the root may have both processes and children with limits.
	parent, setting := "/sys/fs/cgroup", "memory.max"
	for line := range strings.Lines(string(own)) {
		if _, path, isVersion1 := strings.Cut(strings.TrimSpace(line), ":memory:"); isVersion1 {
			parent, setting = "/sys/fs/cgroup/memory"+path, "memory.limit_in_bytes"
		}
	}
	c := &Cgroup{Dir: filepath.Join(parent, "pulsegate-"+rand.Text()[:8])}
	Check(t, os.Mkdir(c.Dir, 0o755))
	t.Cleanup(func() { Eventually(t, "the cgroup to empty", func() bool { return os.Remove(c.Dir) == nil }) })
	WriteFile(t, filepath.Join(c.Dir, setting), fmt.Sprint(limit))
	return c
}

// Wrapper is a command line that runs its arguments in the cgroup, as the same process.
func (c *Cgroup) Wrapper() []string {
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, c.Dir}
}
