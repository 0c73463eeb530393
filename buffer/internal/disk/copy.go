package disk

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
)

// Copy copies the database at from, and the files that go with it, as they are
// now. No commit may run until it returns. The bulk is left for finish, beside
// which commits may run. db is the same database if this process has it open, or nil.
func Copy(db *DB, from, to string) (finish func(context.Context) error, err error) {
	for _, suffix := range companions {
		if err := copyNamed(from+suffix, to+suffix); err != nil {
			return nil, err
		}
	}
	if db == nil {
		return func(context.Context) error { return nil }, copyNamed(from, to)
	}
	// While this reader lives, checkpoints write only pages that the copied WAL has too.
	reader, err := dial(from, exclusive, "PRAGMA busy_timeout = 2000; BEGIN; SELECT count(*) FROM ledger")
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		// Closing another descriptor of the file would drop SQLite's lock on it.
		return errors.Join(copyFile(ctx, db.file, to), reader.close())
	}, nil
}

func copyNamed(from, to string) error {
	file, err := OpenRegular(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return copyFile(context.Background(), file, to)
}

func copyFile(ctx context.Context, from *os.File, to string) error {
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	const step = 4 << 20
	for offset, n := int64(0), int64(step); n == step && err == nil; offset += step {
		n, err = io.Copy(file, io.NewSectionReader(from, offset, step))
		err = cmp.Or(err, ctx.Err())
	}
	return errors.Join(err, file.Close())
}
