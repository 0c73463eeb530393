package monitor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	maxConnections = 8
	// Past this many, an incident is known only from the verdicts on its members.
	maxIncidents = 32
	// Far more events than a gateway has in flight, and so can resend.
	maxEventRuns = 256
)

type gateway struct {
	name string
	gatewayRecord
	devices       map[string]*device
	counts        map[report.State]int // of the devices as shown; nil when stale
	clash         *clash               // nil unless its topics are another gateway's too
	unmaskAt      time.Time            // zero unless it has just returned
	replayed      int                  // retained verdicts that the present connection has brought
	expected      int                  // those that it should, of the devices known before it
	statusOverdue bool                 // there has been none, or none since the broker lost our session
}

// gatewayRecord is what the state file keeps of a gateway.
type gatewayRecord struct {
	State     report.GatewayState `json:"state"`
	Cause     string              `json:"cause,omitempty"`
	Since     time.Time           `json:"since"`
	Lost      time.Time           `json:"lost,omitzero"`       // when it last went out of reach
	Returning bool                `json:"returning,omitempty"` // it is back, and its devices are still masked
	Announced bool                `json:"announced"`
	Heard     time.Time           `json:"heard"`         // when something new last came
	Will      time.Time           `json:"will,omitzero"` // when one came that is not yet believed
	Reported  report.Time         `json:"reported"`
	Skew      skew                `json:"skew,omitempty"`
	Health    *report.Health      `json:"health"`
	Forgotten int                 `json:"forgotten,omitempty"` // devices, since that health counted them
	// Connections are the latest that sent a status, with the present one last.
	Connections []connection `json:"connections"`
	Events      idSet        `json:"events"`
	Incidents   []event      `json:"incidents,omitempty"` // those that are open, without their members
	// Unheard are the devices that only an earlier box with this id has judged, and since when.
	Unheard  map[string]time.Time `json:"unheard,omitempty"`
	Warned   map[string]time.Time `json:"warned,omitempty"`   // when each warning was first seen
	Clashing bool                 `json:"clashing,omitempty"` // a clash of its topics has been announced
	// Outages are from before there was a history, and are moved there.
	Outages []event `json:"outages,omitempty"`
}

type connection struct {
	Instance string `json:"instance"`
	N        int64  `json:"n"`
}

func isAway(state report.GatewayState) bool {
	return state == report.GatewayLost || state == report.GatewayStopped
}

func (g *gateway) view() gatewayView {
	return gatewayView{
		Gateway: g.name, State: g.State, Cause: g.Cause, Since: report.Time{Time: g.Since}, Reported: g.Reported, Health: g.Health,
		lastContact: g.lastContact(),
	}
}

// lastContact is the latest time at which a gateway that went out of reach is known to have been there.
func (g *gateway) lastContact() time.Time {
	if g.Cause == noStatus {
		return g.Heard
	}
	return g.Lost
}

func (g *gateway) noteIncident(e event) {
	g.Incidents = slices.DeleteFunc(g.Incidents, func(open event) bool { return open.Incident == e.Incident })
	if e.To.IsZero() {
		e.Members = nil
		g.Incidents = append(slices.Delete(g.Incidents, 0, max(len(g.Incidents)-maxIncidents+1, 0)), e)
	}
}

func (g *gateway) settleBy(deadline time.Time) {
	if g.unmaskAt.After(deadline) {
		g.unmaskAt = deadline
	}
}

func (g *gateway) sortedDevices() []*device {
	return slices.SortedFunc(maps.Values(g.devices), func(a, b *device) int { return cmp.Compare(a.name, b.name) })
}
