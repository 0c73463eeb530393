package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"

	"github.com/pulsegate/pulsegate/buffer/field"
)

// From SQLite's "Database File Format".
const (
	walSuffix       = "-wal"
	walMagic        = 0x377f0682 // the lowest bit gives the checksums' byte order
	walHeaderSize   = 32
	frameHeaderSize = 24
	frameSize       = frameHeaderSize + PageSize

	tableLeaf      = 0x0d
	leafHeaderSize = 8
	maxLocal       = PageSize - 35
	minLocal       = (PageSize-12)*32/255 - 23
	overflowRoom   = PageSize - 4

	mapEntrySize = 5
	mapEntries   = PageSize / mapEntrySize
	mapFreePage  = 2
)

// pages reads a database page by page. It trusts no part of the file, and
// needs neither the header nor the trees.
type pages struct {
	db, wal *os.File
	count   uint32           // in the database file
	frames  map[uint32]int64 // pages that are newer in the WAL, and their offsets there
}

// withWAL returns p as the WAL's commits leave it. Unlike SQLite it steps over
// damaged frames, since every row has a checksum of its own.
func (p pages) withWAL(wal *os.File) pages {
	p.wal, p.frames = wal, map[uint32]int64{}
	var salt []byte // frames left from before the WAL was last reused have another
	var header [walHeaderSize]byte
	if _, err := wal.ReadAt(header[:], 0); err == nil && binary.BigEndian.Uint32(header[:])&^1 == walMagic {
		salt = bytes.Clone(header[16:24])
	}
	uncommitted := map[uint32]int64{}
	frame := make([]byte, frameSize)
	end := fileSize(wal)
	for offset := int64(walHeaderSize); offset+frameSize <= end; offset += frameSize {
		_, err := wal.ReadAt(frame, offset)
		page := binary.BigEndian.Uint32(frame)
		if err != nil || page == 0 {
			continue
		}
		if salt == nil {
			salt = bytes.Clone(frame[8:16])
		}
		if !bytes.Equal(salt, frame[8:16]) {
			continue
		}
		uncommitted[page] = offset + frameHeaderSize
		if binary.BigEndian.Uint32(frame[4:]) != 0 { // the last frame of a commit
			maps.Copy(p.frames, uncommitted)
			clear(uncommitted)
		}
	}
	return p
}

func fileSize(f *os.File) int64 {
	size, _ := f.Seek(0, io.SeekEnd) // fails only for nil, which is empty
	return size
}

// read fills buf with a page. What lies beyond the file's end reads as zeros.
func (p pages) read(page uint32, buf []byte) error {
	file, offset := p.db, int64(page-1)*PageSize
	if inWAL, ok := p.frames[page]; ok {
		file, offset = p.wal, inWAL
	}
	n, err := file.ReadAt(buf, offset)
	clear(buf[n:])
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// cell says where a row of some table starts.
type cell struct {
	page   uint32
	offset uint16
}

// eachCell visits the rows of every leaf that is in use. It gives up only if
// most pages cannot be read, which is a failing disk and not a damaged file.
func (p pages) eachCell(progress func(), visit func(cell)) error {
	page, pointerMap := make([]byte, PageSize), make([]byte, PageSize)
	var unreadable, mapPage uint32
	var readErr error
	for n := range p.all {
		progress()
		if err := p.read(n, page); err != nil {
			unreadable, readErr = unreadable+1, err
		}
		slot := (n - 2) % (mapEntries + 1)
		if slot == 0 || page[0] != tableLeaf {
			continue
		}
		if mapPage != n-slot {
			mapPage = n - slot
			_ = p.read(mapPage, pointerMap) // zeros call no page free
		}
		if pointerMap[(slot-1)*mapEntrySize] == mapFreePage {
			continue
		}
		for i := range min(int(binary.BigEndian.Uint16(page[3:])), (PageSize-leafHeaderSize)/2) {
			visit(cell{page: n, offset: binary.BigEndian.Uint16(page[leafHeaderSize+2*i:])})
		}
	}
	if unreadable > p.count/2 {
		return readErr
	}
	return nil
}

// all yields the number of each page but the first, which holds only the schema.
func (p pages) all(yield func(uint32) bool) {
	for n := uint32(2); n <= p.count; n++ {
		if !yield(n) {
			return
		}
	}
	for n := range p.frames {
		if n > max(1, p.count) && !yield(n) {
			return
		}
	}
}

// column is an integer or a blob.
type column struct {
	number int64
	blob   []byte
}

// record returns the row id and the columns at c, or no columns if it makes no sense.
func (p pages) record(c cell) (id int64, columns []column, err error) {
	page := make([]byte, PageSize)
	if err := p.read(c.page, page); err != nil || c.offset >= PageSize {
		return 0, nil, err
	}
	r := field.Reader{Rest: page[c.offset:]}
	size, id := sqliteVarint(&r), int64(sqliteVarint(&r))
	if size > (uint64(p.count)+uint64(len(p.frames)))*PageSize {
		return 0, nil, nil
	}
	local := size
	if size > maxLocal {
		local = minLocal + (size-minLocal)%overflowRoom
	}
	if local > maxLocal {
		local = minLocal
	}
	payload := bytes.Clone(r.Take(local))
	for link := r.Take(4); uint64(len(payload)) < size; link = page {
		if link == nil || binary.BigEndian.Uint32(link) == 0 {
			return 0, nil, nil
		}
		if err := p.read(binary.BigEndian.Uint32(link), page); err != nil {
			return 0, nil, err
		}
		payload = append(payload, page[4:4+min(overflowRoom, size-uint64(len(payload)))]...)
	}
	return id, parseColumns(payload), nil
}

func parseColumns(payload []byte) (columns []column) {
	body := field.Reader{Rest: payload}
	// Our rows have so few columns that the header's size takes one byte.
	header := field.Reader{Rest: body.Take(uint64(body.Byte()) - 1)}
	for len(header.Rest) > 0 {
		var c column
		switch serial := sqliteVarint(&header); {
		case serial <= 6:
			for _, b := range body.Take([]uint64{0, 1, 2, 3, 4, 6, 8}[serial]) {
				c.number = c.number<<8 | int64(b) // none of ours is negative
			}
		case serial == 8 || serial == 9:
			c.number = int64(serial - 8)
		case serial >= 12:
			c.blob = body.Take((serial - 12) / 2)
		default:
			return nil
		}
		columns = append(columns, c)
	}
	if body.Failed {
		return nil
	}
	return columns
}

// sqliteVarint reads seven bits a byte, the most significant first; a ninth byte gives eight.
func sqliteVarint(r *field.Reader) (v uint64) {
	for range 8 {
		b := r.Byte()
		v = v<<7 | uint64(b&0x7f)
		if b < 0x80 {
			return v
		}
	}
	return v<<8 | uint64(r.Byte())
}
