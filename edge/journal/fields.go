package journal

import (
	"encoding/binary"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Fields reads a row's value from the front. The caller checks Failed at the end.
type Fields struct {
	Rest   []byte
	Failed bool
}

// Number reads an unsigned varint.
func (f *Fields) Number() uint64 {
	n, width := binary.Uvarint(f.Rest)
	f.Rest, f.Failed = f.Rest[max(width, 0):], f.Failed || width <= 0
	return n
}

// Stamp reads two numbers.
func (f *Fields) Stamp() clock.Stamp {
	return clock.Stamp{Boot: clock.BootID(f.Number()), At: clock.Instant(f.Number())}
}

// Message reads a message, which shares the row's memory.
func (f *Fields) Message() message.Message {
	m, rest, err := message.Decode(f.Rest)
	f.Rest, f.Failed = rest, f.Failed || err != nil
	return m
}

// AppendNumbers appends unsigned varints.
func AppendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// AppendText appends a string and its length.
func AppendText(dst []byte, text string) []byte {
	return append(AppendNumbers(dst, uint64(len(text))), text...)
}

// Text undoes AppendText.
func (f *Fields) Text() string {
	n := f.Number()
	if n > uint64(len(f.Rest)) {
		f.Failed = true
		return ""
	}
	text := string(f.Rest[:n])
	f.Rest = f.Rest[n:]
	return text
}
