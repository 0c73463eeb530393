package disk

import "github.com/pulsegate/pulsegate/buffer/internal/batch"

// Scanner reads each row into the memory of the last. One transaction may read
// megabytes in a few milliseconds, and as garbage they would outrun the collector.
type Scanner struct {
	DB *DB

	packed, records []byte
}

// Next returns the first row that ends in (after, upTo] and holds at least so much
// QoS 0, with its records. Both are valid until the next call.
func (s *Scanner) Next(lane uint8, after, upTo uint64, qos0 int64) (row Row, records batch.Batch, ok bool, err error) {
	row, ok, err = s.DB.conn.row(lane, after, upTo, qos0, s.packed[:0])
	if !ok {
		return Row{}, batch.Batch{}, false, err
	}
	records, err = batch.Unpack(row.Batch, s.records[:0])
	s.packed, s.records = row.Batch, records.Data
	return row, records, err == nil, err
}
