package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Space describes the filesystem.
type Space struct {
	Total, Available int64
	InRAM            bool
}

// Space measures the directory's filesystem.
func (d *Dir) Space() (Space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(d.Path, &fs); err != nil {
		return Space{}, err
	}
	block, kind := uint64(fs.Bsize), uint32(fs.Type)
	space := Space{Total: int64(fs.Blocks * block), Available: int64(fs.Bavail * block)}
	space.InRAM = kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
	if space.Total == 0 { // it has no fixed size
		space.Available = 1 << 62
	}
	return space, nil
}

// HoldBallast sets space aside. On a full disk SQLite cannot even delete, and
// giving the ballast up lets it. Its bytes are random and really written, since
// the filesystems for raw flash compress, and cannot reserve space.
func (d *Dir) HoldBallast(size int64) {
	info, err := os.Stat(d.file(ballastName))
	if err != nil || info.Size() != size {
		err = d.writeBallast(size)
	}
	d.BallastBytes = size
	if err != nil {
		d.DropBallast()
	}
}

func (d *Dir) writeBallast(size int64) error {
	file, err := d.create(ballastName, os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, size)
	return errors.Join(err, file.Sync(), file.Close())
}

// DropBallast gives the ballast's space back.
func (d *Dir) DropBallast() { d.BallastBytes, _ = 0, os.Remove(d.file(ballastName)) }

// LimitDamaged cuts the damaged database and its WAL down to size in all.
func (d *Dir) LimitDamaged(size int64) {
	var kept int64
	for _, path := range []string{d.file(damagedName), d.file(damagedName) + walSuffix} {
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.Size() <= size-kept:
			kept += info.Size()
		case size-kept < PageSize:
			_ = os.Remove(path) // tried again at the next call
		default:
			_ = os.Truncate(path, size-kept)
			kept = size
		}
	}
	d.DamagedBytes = kept
}
