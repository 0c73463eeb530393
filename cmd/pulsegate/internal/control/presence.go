package control

import (
	"hash/crc32"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// That nobody answers on the socket does not prove that no gateway runs: it may
// be stopping, or the socket may have been deleted. So a gateway also marks each
// file that it depends on, with a read lock on one byte of the file's folder.
// That needs no writable disk, outlasts the file's replacement or deletion, and
// ends with the process.

// mark returns the folder of path, which holds the mark until it is closed.
func mark(path string) (*os.File, error) {
	folder, lock, err := lockFor(path, unix.F_RDLCK)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, lock); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// marked reports whether a gateway depends on path.
func marked(path string) bool {
	folder, lock, err := lockFor(path, unix.F_WRLCK)
	if err != nil {
		return false
	}
	defer folder.Close()
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

func lockFor(path string, kind int16) (*os.File, *unix.Flock_t, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	folder, err := os.Open(filepath.Dir(path))
	offset := crc32.ChecksumIEEE([]byte(filepath.Base(path))) >> 1
	return folder, &unix.Flock_t{Type: kind, Start: int64(offset), Len: 1}, err
}

// Running reports whether a gateway holds state_dir, answering or not.
func (c Client) Running() bool { return marked(filepath.Join(c.Dir, socketName)) }
