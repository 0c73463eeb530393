package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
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
		"gateway=gw&search=gw":    {"", 0, 0},
		"gateway=other":           {"", 0, 0},
	} {
		view := overviewOf(t, server, query)
		var names []string
		for _, row := range view.Devices.Rows {
			names = append(names, row.Device)
		}
		if !strings.HasPrefix(strings.Join(names, " "), want.first) || len(names) != want.rows || view.Devices.Matches != want.matches {
			t.Errorf("%q: %d of %d, starting %.40s", query, len(names), view.Devices.Matches, strings.Join(names, " "))
		}
	}
}

func overviewOf(t *testing.T, server *Server, query string) overview {
	view, err := server.overview(server.parseQuery(httptest.NewRequest(http.MethodGet, "/?"+query, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return view
}

func TestLongSpansRankByTheTimeLost(t *testing.T) {
	server := listen(t, oneGateway(100))
	site := server.config.History.Site("gw")
	site.Presence(ago(48*time.Hour), history.Running, "")
	for i := 1000; i > 0; i-- {
		at := ago(time.Duration(i) * time.Minute)
		site.State(Verdict{Device: "plc-77", State: []report.State{report.Failed, report.Online}[i%2], Since: at, Decided: at})
	}
	worst := overviewOf(t, server, "span=2592000").Devices.Rows[0]
	if worst.Device != "plc-77" || worst.Tally.Outages != 500 || len(worst.Timeline) > 2*resolution || worst.Timeline[1].Owner != history.Device {
		t.Errorf("the first row is %s, with %+v and %d marks", worst.Device, worst.Tally, len(worst.Timeline))
	}
	if first := overviewOf(t, server, "span=3600").Devices.Rows[0]; first.Device != "plc-1" {
		t.Errorf("over an hour the first row is %s", first.Device)
	}
}

func TestAnIncidentGathersItsMembers(t *testing.T) {
	source := oneGateway(300)
	for i := range 150 {
		source.devices[i].State, source.devices[i].Cause, source.devices[i].Via, source.devices[i].Incident = report.Unreachable, report.LANDown, "eth1", "i1"
	}
	server := listen(t, source)
	server.config.History.Site("gw").Event(history.Event{Type: report.Incident, Incident: "i0", Time: ago(time.Hour), From: ago(time.Hour)})
	server.config.History.Site("gw").Event(history.Event{Type: report.Incident, Incident: "i0", Time: ago(time.Minute), From: ago(time.Hour), To: ago(time.Minute)})
	got := overviewOf(t, server, "span=86400&search=nothing").Incidents
	if len(got.Rows) != 2 || got.Matches != 1 || got.Rows[1].Incident != "i0" {
		t.Fatalf("the incidents are %+v", got)
	}
	if open := got.Rows[0]; open.Count != 150 || len(open.Members) != shownMembers || open.Members[0] != "plc-151" || open.Message != "150 devices cut off at eth1 (lan down)." {
		t.Errorf("the open one is %+v", open)
	}
}
