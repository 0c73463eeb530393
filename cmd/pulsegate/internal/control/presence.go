package control

import (
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// That nobody answers on the socket does not prove that no gateway runs. It may
// be stopping, or state_dir may have been deleted, moved or mounted over. So a
// gateway marks each path that it depends on, with a read lock on one byte of a
// folder. That needs no privilege and no writable disk, and ends with the process.
// Nobody can stand in its way, since a folder cannot be locked for writing.

// mark is a name, hashed to the byte of a folder that stands for it.
type mark struct{ folder, name string }

// inFolder is found under any path that leads to the file, from a container too.
func inFolder(path string) mark {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return mark{filepath.Dir(path), filepath.Base(path)}
}

// marksFor adds marks on the root folder, which cannot be moved or covered. They
// stand for the path as it is written, and as it is with its links followed.
func marksFor(path string) []mark {
	path, _ = filepath.Abs(path) // without a working directory, no relative path names a file
	near := inFolder(path)
	return []mark{near, {"/", path}, {"/", filepath.Join(near.folder, near.name)}}
}

func (m mark) lock(kind int16) *unix.Flock_t {
	hash := fnv.New64a()
	hash.Write([]byte(m.name))
	return &unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 1), Len: 1}
}

// heldByOthers disregards a mark that is held through this very descriptor.
func (m mark) heldByOthers(folder *os.File) bool {
	lock := m.lock(unix.F_WRLCK)
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

// InUse reports whether a running gateway depends on path.
func InUse(path string) bool {
	return slices.ContainsFunc(marksFor(path), func(m mark) bool {
		folder, err := os.Open(m.folder)
		if err != nil {
			return false
		}
		defer folder.Close()
		return m.heldByOthers(folder)
	})
}

// Running reports whether a gateway holds state_dir, answering or not.
func (c Client) Running() bool { return InUse(filepath.Join(c.Dir, socketName)) }

// markedFolders hold marks until they are closed. The key is the folder's path.
type markedFolders map[string]*os.File

// markAll leaves out a folder that is missing or takes no locks, since each path has other marks.
func markAll(paths []string) markedFolders {
	folders := markedFolders{}
	for _, path := range paths {
		for _, m := range marksFor(path) {
			if folders[m.folder] == nil {
				folder, err := os.Open(m.folder)
				if err != nil {
					continue
				}
				folders[m.folder] = folder
			}
			_ = unix.FcntlFlock(folders[m.folder].Fd(), unix.F_OFD_SETLK, m.lock(unix.F_RDLCK))
		}
	}
	return folders
}

func (folders markedFolders) close() {
	for _, folder := range folders {
		folder.Close()
	}
}
