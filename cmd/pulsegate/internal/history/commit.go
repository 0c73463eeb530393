package history

import (
	"fmt"
	"os"
)

// apply brings the open transaction up to date. A burst takes several, so that the
// write-ahead log stays near its share of the size. It needs disk.
func (h *History) apply() error {
	changes := h.queue.after(h.applied)
	for i, c := range changes {
		if err := h.file.begin(); err != nil {
			return err
		}
		if err := c(h.file); err != nil {
			return err
		}
		h.applied++
		if i%trimEvery == trimEvery-1 || i == len(changes)-1 {
			if err := h.trim(); err != nil {
				return err
			}
		}
		if int64(h.applied) > h.maxSize.Load()/pageSize {
			p, _ := h.queue.state()
			if err := h.endTransaction(p.committed); err != nil {
				return err
			}
		}
	}
	return nil
}

// Commit writes what has been recorded, and that the owner was alive until now.
// After a failure the changes stay queued.
func (h *History) Commit() error {
	h.disk.Lock()
	defer h.disk.Unlock()
	err := h.commit()
	if isDamage(err) { // a new file takes the changes
		h.fail(err)
		err = h.commit()
	}
	if err != nil {
		h.fail(err)
		return fmt.Errorf("write %s: %w", h.path(), err)
	}
	if h.options.Written != nil && h.volatile == nil {
		h.options.Written(h.file.written())
	}
	return nil
}

func (h *History) commit() error {
	now := h.boots.now()
	if p, _ := h.queue.state(); p.gap {
		now = p.committed // what came after the dropped changes is not to be believed
	}
	if err := h.file.checkPresent(h.path()); err != nil {
		return err
	}
	if err := h.apply(); err != nil {
		return err
	}
	return h.endTransaction(now)
}

// endTransaction commits what has been applied, and that the owner was alive until now.
func (h *History) endTransaction(now moment) error {
	if err := h.file.begin(); err != nil {
		return err
	}
	if err := h.boots.save(h.file, now); err != nil {
		return err
	}
	if err := h.file.commit(); err != nil {
		return err
	}
	h.queue.written(h.applied, now)
	h.applied = 0
	// SQLite would cut back the log of a burst only at the next write.
	if wal, err := os.Stat(h.path() + "-wal"); err == nil && wal.Size() > walSize(h.maxSize.Load()) {
		_ = h.file.exec("PRAGMA wal_checkpoint(TRUNCATE)") // the commit stands either way
	}
	return nil
}

// fail undoes the open transaction, and replaces a file that is damaged. It needs disk.
func (h *History) fail(err error) {
	h.file.rollback()
	h.applied = 0
	replaced := isDamage(err) && h.replaceFile(err) == nil
	h.queue.failed(err, replaced)
}

// replaceFile keeps the old file open until there is a new one, so that it is tried again.
func (h *History) replaceFile(cause error) error {
	if err := h.setAside(cause); err != nil {
		return err
	}
	h.file.abandon()
	fresh, err := openFile(h.path(), h.options)
	if err != nil {
		return err
	}
	_ = h.file.close() // it is damaged
	h.file = fresh
	for _, s := range h.silences.all() {
		h.queue.add(true, s.save)
	}
	return nil
}
