package history

import (
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
)

var tallyColumns = slices.Concat([]string{"availability", "outages"}, ownerNames[:])

func (t Tally) cells() []string {
	cells := []string{ratio(t.Availability), strconv.Itoa(t.Outages)}
	s := t.Seconds
	for _, n := range []int64{s.Online, s.Device, s.Network, s.Gateway, s.Maintenance, s.Left, s.Unknown} {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	return cells
}

func ratio(r *float64) string {
	if r == nil {
		return ""
	}
	return strconv.FormatFloat(*r, 'f', -1, 64)
}

// WriteCSV writes a row for each device, or for each site.
func (r Report) WriteCSV(w io.Writer, bySite bool) error {
	columns := slices.Clone(tallyColumns)
	for i := 2; i < len(columns); i++ {
		columns[i] += "_seconds"
	}
	if !bySite {
		rows := [][]string{append([]string{"gateway", "device"}, columns...)}
		for _, d := range r.Devices {
			rows = append(rows, append([]string{asText(d.Gateway), asText(d.Device)}, d.cells()...))
		}
		return csv.NewWriter(w).WriteAll(rows)
	}
	rows := [][]string{slices.Concat([]string{"gateway", "devices"}, columns, []string{"uplink_availability", "uplink_outages"})}
	for _, s := range r.Sites {
		uplink := s.Uplink.cells()[:2]
		rows = append(rows, slices.Concat([]string{asText(s.Gateway), strconv.Itoa(s.Devices)}, s.cells(), uplink))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// A spreadsheet takes these for a formula, a number, a date or a truth value.
var notText = regexp.MustCompile(`(?i)^(\PL|(true|false)$|` +
	`(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[-. ]?\d+$)`)

// asText marks a name with an apostrophe where a spreadsheet would not leave it alone.
func asText(name string) string {
	if notText.MatchString(name) {
		return "'" + name
	}
	return name
}
