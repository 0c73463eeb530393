package buffer

import (
	"encoding/binary"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// DeadLetter is a record that is set aside, because the upstream will not take it for now.
type DeadLetter struct {
	Record
	Reason string
	Died   clock.Stamp
}

func (d DeadLetter) entry() aside.Entry {
	body := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, d.ID.Stream), d.ID.N), byte(d.Lane))
	for _, stamp := range []clock.Stamp{d.Received, d.Died} {
		body = binary.AppendVarint(binary.BigEndian.AppendUint64(body, uint64(stamp.Boot)), int64(stamp.At))
	}
	return aside.Entry{Thinnable: d.thinnable(), Body: d.appendBody(field.AppendBytes(body, d.Reason))}
}

// reference is d without its payload and properties.
func (d DeadLetter) reference() aside.Entry {
	whole := len(d.entry().Body)
	d.Payload, d.Properties = nil, nil
	e := d.entry()
	e.Ref = aside.Ref{Lane: uint8(d.Lane), Position: d.logged, Size: uint64(whole - len(e.Body))}
	return e
}

func (d *decoder) deadLetter(e aside.Entry) (DeadLetter, error) {
	r := field.Reader{Rest: e.Body}
	stamp := func() clock.Stamp { return clock.Stamp{Boot: clock.BootID(r.Uint64()), At: clock.Instant(r.Varint())} }
	letter := DeadLetter{
		Record: Record{ID: ID{Stream: r.Uint64(), N: r.Uint64()}, Position: Position(e.Position), Lane: Lane(r.Byte()), Received: stamp()},
		Died:   stamp(), Reason: string(r.Bytes()),
	}
	err := d.decodeBody(&letter.Record, r.Rest)
	return letter, err
}
