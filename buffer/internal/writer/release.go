package writer

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// To give one page back, SQLite searches its whole list of unused pages. That is
// quick only if they were freed in the file's order. Once the log has been
// thinned they are not, and a page of a large file takes milliseconds.

// releaseTime bounds what giving pages back adds to one commit.
const releaseTime = 50 * time.Millisecond

// compact gives back all unused pages at once, by copying the rest, if one
// transaction can hold that. It runs before the transaction begins.
func (j *Job) compact() {
	size, unused, err := j.db.Size()
	if err == nil && size-unused <= j.Quota.Memory && unused > 4*j.Quota.Memory {
		j.Released = j.db.Vacuum() == nil // releaseUnused needs less room, and reports what else is wrong
	}
}

// releaseUnused gives pages back to the filesystem once the log has drained.
// Sooner, it would have to move the pages that are still in use.
func (j *Job) releaseUnused() error {
	const worthwhile, step = 64 * disk.PageSize, 16 * disk.PageSize
	size, unused, err := j.db.Size()
	overQuota := size > j.Quota.Size-j.Quota.WAL-j.Quota.Memory
	drained := j.used()-j.Aside <= j.Quota.Memory/2 && unused >= 8*j.used()
	if err != nil || unused < worthwhile || !drained && !overQuota {
		return err
	}
	for released, began := int64(0), time.Now(); released < unused; released += step {
		if unused-released >= worthwhile && (released >= j.Quota.Memory || time.Since(began) >= releaseTime) {
			j.Again = true
			return nil
		}
		if err := j.db.Release(step); err != nil {
			return err
		}
	}
	j.Released = true
	return nil
}
