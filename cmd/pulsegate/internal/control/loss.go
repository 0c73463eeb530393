package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// For what inotify does not report, such as a mount over state_dir.
	watchedInterval = 5 * time.Minute
	// For a socket that cannot be watched: the spare, or any once inotify's instances are used up.
	unwatchedInterval = 5 * time.Second
)

// reachable reports whether a command that looks for path finds s.
func (s *socket) reachable(path string) bool {
	held := s.file
	if held == nil {
		held, _ = s.dir.Stat()
		path = filepath.Dir(path)
	}
	found, err := os.Stat(path)
	return err == nil && os.SameFile(held, found)
}

// awaitLoss returns once commands no longer find s, or ctx has ended. It waits
// on inotify, since a timer would keep waking an idle gateway.
func (s *socket) awaitLoss(ctx context.Context, path string) {
	wait := func() { wake.After(ctx, unwatchedInterval) }
	if events, err := watchRemoval(path); err == nil {
		defer events.Close()
		defer context.AfterFunc(ctx, func() { events.Close() })()
		wait = func() {
			_ = events.SetReadDeadline(time.Now().Add(watchedInterval))
			_, _ = events.Read(make([]byte, 4096)) // whatever ends the wait, the loop looks again
		}
	}
	for ctx.Err() == nil && s.reachable(path) {
		wait()
	}
}

// watchRemoval returns a file that is readable when path is deleted, replaced
// or moved, or a folder or link on the way to it is.
func watchRemoval(path string) (*os.File, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	// A listener keeps its inode alive, so a deletion shows only in the count of links.
	_, fileErr := unix.InotifyAddWatch(fd, path, unix.IN_ATTRIB|unix.IN_MOVE_SELF)
	_, folderErr := unix.InotifyAddWatch(fd, filepath.Dir(path), unix.IN_MOVE_SELF)
	if err := errors.Join(fileErr, folderErr); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	for above := filepath.Dir(path); above != filepath.Dir(above); above = filepath.Dir(above) {
		// One that this user may not read is left to the slow check.
		_, _ = unix.InotifyAddWatch(fd, above, unix.IN_MOVE_SELF|unix.IN_DELETE_SELF|unix.IN_DONT_FOLLOW)
	}
	return os.NewFile(uintptr(fd), "inotify"), nil
}
