package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Volume is a filesystem of the test's own. It needs root.
type Volume struct {
	Dir   string
	image string // empty for a tmpfs
	t     T
}

func newVolume(t T) *Volume {
	v := &Volume{Dir: TempDir(t), t: t}
	t.Cleanup(func() { _ = unix.Unmount(v.Dir, unix.MNT_DETACH) }) // it may not be mounted
	return v
}

// NewTmpfs mounts a filesystem of this many bytes, in RAM.
func NewTmpfs(t T, size int64) *Volume {
	t.Helper()
	v := newVolume(t)
	Check(t, unix.Mount("tmpfs", v.Dir, "tmpfs", 0, fmt.Sprint("size=", size)))
	return v
}

// NewExt4 mounts ext4 from a sparse image of this many bytes, which it makes in dir.
func NewExt4(t T, dir string, size int64) *Volume {
	t.Helper()
	v := newVolume(t)
	v.image = WriteFile(t, filepath.Join(dir, "ext4.img"), "")
	Check(t, os.Truncate(v.image, size))
	Run(t, "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", v.image)
	v.mount()
	return v
}

// mount takes a new loop device each time. Another test's mount namespace may keep
// the old one's filesystem alive, and `mount -o loop` would join it, power cut and all.
func (v *Volume) mount() {
	device := strings.TrimSpace(Run(v.t, "losetup", "--find", "--show", v.image))
	defer Run(v.t, "losetup", "--detach", device) // which waits for the unmount
	Run(v.t, "mount", device, v.Dir)
}

// Remount changes options, such as "ro" or "size=8m", while it stays mounted.
func (v *Volume) Remount(options string) {
	v.t.Helper()
	Run(v.t, "mount", "-o", "remount,"+options, v.Dir)
}

// CutPower makes an ext4 volume forget all that was not synced, and fail from
// then on, until Reboot.
func (v *Volume) CutPower() {
	v.t.Helper()
	dir, err := os.Open(v.Dir)
	Check(v.t, err)
	defer dir.Close()
	// The ioctl stops whichever filesystem holds the descriptor, so that has to be ours.
	var stat unix.Stat_t
	Check(v.t, unix.Fstat(int(dir.Fd()), &stat))
	device := uint64(stat.Dev) //nolint:unconvert // it is narrower on some architectures
	backing, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(device), unix.Minor(device)))
	if err != nil || v.image == "" || strings.TrimSpace(string(backing)) != v.image {
		v.t.Fatalf("%s is not on this test's own loop device: %q, %v", v.Dir, backing, err)
		return
	}
	const shutdown, withoutFlushingTheJournal = 0x8004587d, 2
	Check(v.t, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, withoutFlushingTheJournal))
}

// Reboot mounts an ext4 volume afresh. Nothing may have it open.
func (v *Volume) Reboot() {
	v.t.Helper()
	// A killed process's last threads, or another test's fork, may hold it for a moment.
	Eventually(v.t, "the volume to unmount", func() bool { return unix.Unmount(v.Dir, 0) == nil })
	v.mount()
}

// Fill takes all the free space, until the returned function is called.
func (v *Volume) Fill() (free func()) {
	v.t.Helper()
	file, err := os.CreateTemp(v.Dir, "filler")
	Check(v.t, err)
	defer file.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
	return func() { Check(v.t, os.Remove(file.Name())) }
}
