package history

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// marker is a file in RAM that dates a crash at no cost to the flash. It holds two
// moments: the last commit, which ties it to the history on disk, and the latest
// sign of life. With no file, a crash is dated as a power cut is.
type marker struct{ file *os.File }

// The gateway's systemd unit has this for $RUNTIME_DIRECTORY, which an operator's shell lacks.
const serviceRuntimeDir = "/run/pulsegate"

func runtimeDir() string { return cmp.Or(os.Getenv("RUNTIME_DIRECTORY"), "/dev/shm") }

// openMarker takes only a file of the history's owner, since anyone may make one in /dev/shm.
func openMarker(dir, history string, flag int) marker {
	var own, found syscall.Stat_t
	if syscall.Stat(history, &own) != nil {
		return marker{}
	}
	history, _ = filepath.Abs(history) // the same on each run, even if it fails
	digest := sha256.Sum256([]byte(history))
	file, err := os.OpenFile(filepath.Join(dir, fmt.Sprintf("pulsegate-%x.alive", digest[:8])), flag|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return marker{}
	}
	err = syscall.Fstat(int(file.Fd()), &found)
	if err != nil || found.Uid != own.Uid || found.Nlink != 1 {
		file.Close()
		return marker{}
	}
	return marker{file}
}

func (m marker) write(committed, alive moment) {
	if m.file != nil {
		_, _ = m.file.WriteAt(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(committed)), uint64(alive)), 0)
	}
}

func (m marker) remove() {
	if m.file != nil {
		_ = os.Remove(m.file.Name()) // one that stays does not match the last commit
		m.file.Close()
	}
}

// lastAlive returns the latest sign of life that followed a history's last commit, or else that commit.
func lastAlive(history string, committed moment) moment {
	for _, dir := range []string{runtimeDir(), serviceRuntimeDir} {
		m := openMarker(dir, history, os.O_RDONLY)
		if m.file == nil {
			continue
		}
		var stored struct{ Committed, Alive moment }
		err := binary.Read(m.file, binary.BigEndian, &stored)
		m.file.Close()
		if err == nil && committed != 0 && stored.Committed == committed {
			return max(stored.Alive, committed)
		}
	}
	return committed
}
