package monitor

import (
	"errors"
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// fleet turns reports into changes. It holds each device's present verdict in
// memory and leaves the histories in the store. Time is an argument. It is not
// safe for concurrent use.
type fleet struct {
	store       *store
	grace       time.Duration
	roaming     []string
	maxGateways int
	maxDevices  int

	gateways  map[string]*gateway
	roamers   map[string]*roamer
	devices   int
	connected time.Time // when the present connection to the broker began

	clashes clashes

	changes  []change        // not yet announced
	statuses []report.Status // not yet in the history
	unsaved  unsaved
}

func newFleet(store *store, config Config) fleet {
	return fleet{
		store: store, grace: config.Grace, roaming: config.Roaming, maxGateways: config.MaxGateways, maxDevices: config.MaxDevices,
		gateways: map[string]*gateway{}, roamers: map[string]*roamer{},
	}
}

// errStore marks a fault of the state file, as against one of a message.
var errStore = errors.New("the state file cannot be used")

// gateway finds or adds a gateway. One that speaks is taken to be in reach
// until its status says otherwise.
func (f *fleet) gateway(name string, now time.Time) (*gateway, error) {
	if g := f.gateways[name]; g != nil {
		return g, nil
	}
	if len(f.gateways) >= f.maxGateways {
		return nil, fmt.Errorf("the monitor already follows %d gateways; raise --max-gateways", f.maxGateways)
	}
	g := &gateway{name: name, devices: map[string]*device{}}
	g.State, g.Since, g.Heard = report.GatewayOnline, now, now
	f.gateways[name] = g
	f.unsaved.noteGateway(g)
	return g, nil
}

func (f *fleet) applyEvent(e event, now time.Time) error {
	g, err := f.gateway(e.Gateway, now)
	if err != nil {
		return err
	}
	if id, ok := parseID(e.ID); ok {
		if g.Events.has(id) {
			return nil
		}
		g.Events.add(id)
		g.Events.trim(maxEventRuns)
	}
	switch e.Type {
	case report.UplinkOutage:
		g.settleBy(now.Add(settle)) // the event follows the verdicts of its outage
	case report.Incident:
		g.noteIncident(e)
	}
	f.unsaved.noteGateway(g)
	f.changes = append(f.changes, change{event: &e})
	return nil
}

// forgetGateway follows an operator's clearing of its retained status.
func (f *fleet) forgetGateway(name string, now time.Time) {
	g := f.gateways[name]
	if g == nil {
		return
	}
	for _, d := range g.devices {
		f.remove(d, now, true)
	}
	delete(f.gateways, name)
	f.unsaved.noteGateway(g)
	f.changes = append(f.changes, change{forgotten: &forgotten{Gateway: name, Time: report.Time{Time: now}}})
}

// takeChanges returns what is to be announced, once.
func (f *fleet) takeChanges() []change {
	changes := f.changes
	f.changes = nil
	for i, c := range changes {
		if name, _ := c.names(); f.gateways[name] != nil {
			changes[i].skew = f.gateways[name].Skew
		}
	}
	return changes
}

// takeStatuses returns the statuses that have come, once.
func (f *fleet) takeStatuses() []report.Status {
	statuses := f.statuses
	f.statuses = nil
	return statuses
}
