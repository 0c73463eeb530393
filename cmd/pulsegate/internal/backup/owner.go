package backup

import (
	"archive/tar"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"
)

// owner is a user and a group on this box. -1 leaves either as it is.
type owner struct{ uid, gid int }

var unchangedOwner = owner{-1, -1}

// ownerNamed goes by name, since the numbers differ from box to box.
func ownerNamed(header *tar.Header) owner {
	o := unchangedOwner
	if found, err := user.Lookup(header.Uname); err == nil {
		o.uid, _ = strconv.Atoi(found.Uid)
	}
	if found, err := user.LookupGroup(header.Gname); err == nil {
		o.gid, _ = strconv.Atoi(found.Gid)
	}
	return o
}

func ownerOf(path string) owner {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return unchangedOwner
	}
	return owner{int(stat.Uid), int(stat.Gid)}
}

func (o owner) known() bool { return o.uid >= 0 && o.gid >= 0 }

func (o owner) give(file *os.File) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return file.Chown(o.uid, o.gid)
}
