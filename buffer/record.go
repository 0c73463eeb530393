package buffer

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Lane is one ordered queue toward the upstream. The values are stored.
type Lane uint8

// Priority drains before Normal.
const (
	Priority Lane = iota
	Normal
)

const laneCount = disk.Lanes

// String returns "priority" or "normal".
func (l Lane) String() string { return [laneCount]string{"priority", "normal"}[l] }

// Position is a record's place in its lane. It starts above zero and rises,
// with gaps where records were dropped.
type Position uint64

// ID names a message for good: it is the same on every resend.
type ID struct {
	Stream uint64 // random, and new for each lane at each start
	N      uint64 // rises within the stream
}

// Append appends the published form, <stream>:<n>, to dst.
func (id ID) Append(dst []byte) []byte {
	dst = append(strconv.AppendUint(dst, id.Stream, 36), ':')
	return strconv.AppendUint(dst, id.N, 10)
}

// String returns the published form.
func (id ID) String() string { return string(id.Append(make([]byte, 0, 40))) }

// ParseID reads the published form.
func ParseID(text string) (ID, error) {
	before, after, _ := strings.Cut(text, ":")
	stream, streamErr := strconv.ParseUint(before, 36, 64)
	n, nErr := strconv.ParseUint(after, 10, 64)
	if streamErr != nil || nErr != nil {
		return ID{}, fmt.Errorf("%q is not a message id, which looks like 4fzyo82mv:17", text)
	}
	return ID{Stream: stream, N: n}, nil
}

// Record is a message that waits for the upstream. Its payload is shared with
// other readers, and must not be changed.
type Record struct {
	message.Message
	ID       ID
	Lane     Lane
	Position Position
	Device   string
	Received clock.Stamp // to the microsecond
	Own      bool        // a report of the gateway's, already on its upstream topic

	group  string
	logged uint64 // its position in the log, if it was read from there
}

// gateway is the sender of reports.
var gateway Sender

func (r *Record) sender() Sender {
	if r.Own {
		return gateway
	}
	return Sender{Device: r.Device, Group: r.group}
}

// thinnable reports whether r may be dropped for lack of room: nobody was promised it.
func (r *Record) thinnable() bool { return r.QoS == 0 || r.Own }

// appendBody stores again a record that has been read.
func (r *Record) appendBody(dst []byte) []byte {
	return batch.AppendBody(dst, r.Own, r.Device, r.group, &r.Message)
}

// decoder turns stored bodies into messages. A report is rendered only now, with the times as they are then known.
type decoder struct {
	clock    *clock.Clock
	gateway  string
	rosterID atomic.Pointer[string]
}

// decodeBody fills in the message, device and origin of a record that has its id.
func (d *decoder) decodeBody(record *Record, body []byte) (err error) {
	kind, device, group, rest := batch.Split(body)
	record.Own = kind != batch.KindMessage
	if kind == batch.KindReport {
		var fields report.Report
		err = json.Unmarshal(rest, &fields)
		origin := report.Origin{ID: record.ID.String(), Gateway: d.gateway}
		if fields.Verdict != nil {
			origin.Roster = d.RosterID()
		}
		record.Message = fields.Render(d.clock, origin)
	} else {
		record.Device, record.group = string(device), string(group)
		record.Message, _, err = message.Decode(rest)
	}
	if err != nil {
		return fmt.Errorf("read message %v: %w", record.ID, err)
	}
	return nil
}
