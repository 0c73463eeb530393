package history

import (
	"bufio"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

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
	out := bufio.NewWriter(w)
	row := func(cells ...[]string) { _, _ = out.WriteString(strings.Join(slices.Concat(cells...), ",") + "\n") } // Flush reports a failure
	columns := []string{"availability", "outages"}
	for _, owner := range ownerNames {
		columns = append(columns, owner+"_seconds")
	}
	if bySite {
		row([]string{"gateway", "devices"}, columns, []string{"uplink_availability", "uplink_outages"})
		for _, s := range r.Sites {
			row([]string{asText(s.Gateway), strconv.Itoa(s.Devices)}, s.cells(), s.Uplink.cells()[:2])
		}
	} else {
		row([]string{"gateway", "device"}, columns)
		for _, d := range r.Devices {
			row([]string{asText(d.Gateway), asText(d.Device)}, d.cells())
		}
	}
	return out.Flush()
}

// A spreadsheet takes these for a formula, a number, a date or a truth value.
var notText = regexp.MustCompile(`(?i)^(\PL|(true|false)$|` +
	`(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[-. ]?\d+$)`)

// asText marks a name with an apostrophe where a spreadsheet would not leave it
// alone. Spreadsheets also split cells at a semicolon or a tab, which encoding/csv
// would leave unquoted.
func asText(name string) string {
	if notText.MatchString(name) {
		name = "'" + name
	}
	if strings.ContainsAny(name, ",;\"\t\r\n") {
		name = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return name
}
