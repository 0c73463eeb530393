package web

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestListsAreFilteredSortedAndCut(t *testing.T) {
	source := oneGateway(2000)
	source.devices[0].State, source.devices[1].State, source.devices[1999].State = report.Unreachable, report.Failed, report.Left
	server := listen(t, source)
	for query, want := range map[string]struct {
		first         string
		rows, matches int
	}{
		"":                        {"plc-1999 plc-2000 plc-2 plc-3", defaultDevices, 2000},
		"devices=99999&span=junk": {"plc-1999", maxRows, 2000},
		"search=+PLC-150":         {"plc-150 plc-1500", 11, 11},
		"state=left":              {"plc-1", 1, 1},
		"gateway=other":           {"", 0, 0},
	} {
		var view overview
		if err := json.Unmarshal(get(server, "/api/overview?"+query).Body.Bytes(), &view); err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, row := range view.Devices.Rows {
			names = append(names, row.Device)
		}
		if !strings.HasPrefix(strings.Join(names, " "), want.first) || len(names) != want.rows || view.Devices.Matches != want.matches {
			t.Errorf("%q: %d of %d, starting %.40s", query, len(names), view.Devices.Matches, strings.Join(names, " "))
		}
	}
	if len(server.history.gateways) != 1 {
		t.Error("a query added to the history")
	}
}

func TestAnEarlierOnsetCoversWhatItReplaces(t *testing.T) {
	verdicts := []Verdict{
		{State: report.Left, Since: unix(1)}, {State: report.Online, Since: unix(10)},
		{State: report.Late, Since: unix(60)}, {State: report.Failed, Cause: report.Hung, Since: unix(55)},
	}
	want := []stretch{{10_000, 55_000, report.Online, ""}, {55_000, 100_000, report.Failed, "hung"}}
	if got := timeline(verdicts, time.Unix(100, 0), time.Minute); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
