package rig

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// BytesWritten returns what has reached an ext4 volume's block device, the filesystem's journal included.
func (v *Volume) BytesWritten() int64 {
	v.t.Helper()
	var stat unix.Stat_t
	Check(v.t, unix.Stat(v.Dir, &stat))
	device := uint64(stat.Dev) //nolint:unconvert // it is narrower on some architectures
	counters, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device)))
	Check(v.t, err)
	const sectorsWritten, sectorSize = 6, 512 // from the kernel's Documentation/block/stat.rst
	sectors, err := strconv.ParseInt(strings.Fields(string(counters))[sectorsWritten], 10, 64)
	Check(v.t, err)
	return sectors * sectorSize
}
