// Package tail is a small file that takes the commits between two of the database's.
//
// A commit in SQLite rewrites several pages, twice. One here is a single write
// of a few sectors into a file that never changes size, so the filesystem has
// nothing to allocate. When the file is full, one transaction puts what is
// still needed into the database, and a new lap begins at the file's start.
package tail

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

const (
	// MaxEntry bounds one commit, in bytes. A larger one is cheap enough in the database.
	MaxEntry = 64 << 10

	minSector, pageSize = 512, 4096
	// The file starts with a salt for its checksums, so that no payload can pass for an entry.
	saltSize = 8
	// An entry starts with its checksum and its length.
	headerSize = 8
	// maxSize is far above what any release makes.
	maxSize = 16 << 20
)

// ErrFull means that the entry does not fit in this lap.
var ErrFull = errors.New("the tail is full")

// File is a tail that is open for writing. It is for one goroutine at a time.
type File struct {
	Size int64

	file           *os.File
	salt           uint32 // the checksum of the salt
	sector, offset int64
	entries        uint64 // in this lap
	aligned, plain []byte
}

// Create makes an empty tail in the place of any other.
func Create(dir *disk.Dir, size int64) (*File, error) {
	file, err := dir.CreateTail()
	if err != nil {
		return nil, err
	}
	f := &File{Size: size, file: file, sector: pageSize}
	content := make([]byte, size) // written, since the first write to a hole or a mere reservation costs a journal commit
	rand.Read(content[:saltSize])
	f.salt = crc32.Checksum(content[:saltSize], disk.Castagnoli)
	_, err = file.Write(content)
	if err == nil {
		err = errors.Join(file.Sync(), dir.Sync())
	}
	if err == nil {
		f.aligned, err = unix.Mmap(-1, 0, MaxEntry, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	f.bypassCache()
	f.Rewind()
	return f, nil
}

// bypassCache turns on direct I/O where the kernel says that the filesystem has
// it. The page cache would write whole pages, and only copy what is never read.
func (f *File) bypassCache() {
	var stat unix.Statx_t
	err := unix.Statx(int(f.file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	if err != nil || stat.Dio_offset_align < minSector || stat.Dio_offset_align > pageSize {
		return
	}
	_, err = unix.FcntlInt(f.file.Fd(), unix.F_SETFL, unix.O_DIRECT)
	if err == nil {
		f.sector = int64(stat.Dio_offset_align)
	}
}

// Rewind begins a new lap.
func (f *File) Rewind() { f.offset, f.entries = f.sector, 0 }

// Append writes e and syncs it, and returns the bytes written. Each entry has
// sectors of its own, so a torn write cannot harm one that was acknowledged.
func (f *File) Append(e *Entry, beforeSync func() error) (int64, error) {
	e.index = f.entries
	f.plain = e.append(f.plain[:0])
	if headerSize+s2.MaxEncodedLen(len(f.plain)) > MaxEntry {
		f.plain = nil
		return 0, ErrFull
	}
	length := len(s2.EncodeSnappy(f.aligned[headerSize:], f.plain))
	sectors := f.aligned[:(int64(headerSize+length)+f.sector-1)/f.sector*f.sector]
	if f.offset+int64(len(sectors)) > f.Size {
		return 0, ErrFull
	}
	clear(sectors[headerSize+length:])
	binary.BigEndian.PutUint32(sectors[4:], uint32(length))
	binary.BigEndian.PutUint32(sectors, crc32.Update(f.salt, disk.Castagnoli, sectors[4:headerSize+length]))
	if beforeSync != nil {
		if err := beforeSync(); err != nil {
			return 0, err
		}
	}
	if _, err := f.file.WriteAt(sectors, f.offset); err != nil {
		return 0, err
	}
	f.offset, f.entries = f.offset+int64(len(sectors)), f.entries+1
	return int64(len(sectors)), unix.Fdatasync(int(f.file.Fd()))
}

// NearlyFull reports whether the lap should end.
func (f *File) NearlyFull() bool { return f.offset > f.Size-f.Size/32 }

// Deleted reports whether somebody has deleted or replaced the file.
func (f *File) Deleted() bool { return disk.Displaced(f.file) }

// Close leaves the file as it is.
func (f *File) Close() error { return errors.Join(unix.Munmap(f.aligned), f.file.Close()) }

// Lap is the entries that followed one commit of the database, in order.
type Lap []Entry

// Read returns the latest lap in the tail of a database, if it has one. It passes over what is damaged.
func Read(database string) (Lap, error) {
	file, err := disk.OpenRegular(database + disk.TailSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var content []byte
	for offset := int64(0); offset < maxSize && !errors.Is(err, io.EOF); offset += pageSize {
		var page [pageSize]byte
		_, err = file.ReadAt(page[:], offset)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, unix.EIO) { // a bad block costs only its own entries
			return nil, fmt.Errorf("read %s: %w", file.Name(), err)
		}
		content = append(content, page[:]...)
	}
	var entries Lap
	var latest disk.Ledger
	salt := crc32.Checksum(content[:saltSize], disk.Castagnoli)
	for rest := content[minSector:]; len(rest) > 0; rest = rest[minSector:] {
		end := headerSize + int64(binary.BigEndian.Uint32(rest[4:]))
		if end > int64(len(rest)) || binary.BigEndian.Uint32(rest) != crc32.Update(salt, disk.Castagnoli, rest[4:end]) {
			continue
		}
		e, ok := decode(rest[headerSize:end])
		if ok {
			entries = append(entries, e)
		}
		if ok && e.Ledger.Commit > latest.Commit {
			latest = e.Ledger
		}
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return e.Ledger.Lap != latest.Lap }), nil
}

// Ledger returns that of the last entry, or zero.
func (l Lap) Ledger() disk.Ledger {
	if len(l) == 0 {
		return disk.Ledger{}
	}
	return l[len(l)-1].Ledger
}

// Whole reports whether no entry before the last is missing.
func (l Lap) Whole() bool { return len(l) == 0 || l[len(l)-1].index == uint64(len(l)-1) }
