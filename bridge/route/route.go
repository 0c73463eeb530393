// Package route decides which topics cross the bridge, and under what name.
package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Direction is the way that a route's messages travel.
type Direction string

// The directions.
const (
	Up   Direction = "up"
	Down Direction = "down"
)

// Route joins the local topics LocalPrefix+Filter to the upstream topics
// UpstreamPrefix+Filter. In all three, {id} stands for the gateway's id.
type Route struct {
	Direction                   Direction
	Filter                      string
	LocalPrefix, UpstreamPrefix string
	Priority                    bool          // up: ahead of the backlog
	Expiry                      time.Duration // up: not worth sending after this long
}

// Error says which route is wrong.
type Error struct {
	Index int
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("route %d: %v", e.Index+1, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Table holds routes that were checked. It never changes.
type Table struct {
	up, down []route
}

type route struct {
	Route
	local, upstream string // whole filters
}

var defaultRoutes = []Route{
	{Direction: Up, Filter: "gate/#"},
	{Direction: Down, Filter: "cmd/#", UpstreamPrefix: report.Root + "/{id}/"},
}

// NewTable checks routes and fills in the gateway's id. With none, it returns
// the defaults. Its errors are of type *Error.
func NewTable(gateway string, routes []Route) (*Table, error) {
	if len(routes) == 0 {
		routes = defaultRoutes
	}
	t := &Table{}
	for i, given := range routes {
		for _, text := range []*string{&given.Filter, &given.LocalPrefix, &given.UpstreamPrefix} {
			*text = strings.ReplaceAll(*text, "{id}", gateway)
		}
		r := route{given, given.LocalPrefix + given.Filter, given.UpstreamPrefix + given.Filter}
		err := r.check()
		if err == nil {
			err = t.add(r, gateway)
		}
		if err != nil {
			return nil, &Error{i, err}
		}
	}
	return t, nil
}

func (r route) check() error {
	switch {
	case r.Direction != Up && r.Direction != Down:
		return fmt.Errorf(`direction %q is not "up" or "down"`, r.Direction)
	case r.Expiry < 0:
		return errors.New("expiry cannot be negative")
	case r.Direction == Down && (r.Priority || r.Expiry != 0):
		return errors.New("priority and expiry are for routes that go up")
	case r.Direction == Down && (strings.HasPrefix(r.local, "$") || strings.HasPrefix(r.local, report.Root+"/")):
		return fmt.Errorf("the local topics %s are the gateway's own", r.local)
	}
	for _, prefix := range []string{r.LocalPrefix, r.UpstreamPrefix} {
		if prefix != "" && (!strings.HasSuffix(prefix, "/") || topic.CheckName(prefix) != nil) {
			return fmt.Errorf("the prefix %q must end in / and hold no wildcard", prefix)
		}
	}
	for _, filter := range []string{r.Filter, r.local, r.upstream} {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("the filter %q: %w", filter, err)
		}
		if strings.ContainsAny(filter, "{}") {
			return fmt.Errorf("%q: the only placeholder is {id}", filter)
		}
	}
	return nil
}

func (t *Table) add(r route, gateway string) error {
	// Routes that go up may overlap one another, since the first one wins.
	rivals := t.down
	if r.Direction == Down {
		rivals = slices.Concat(t.down, t.up)
	}
	for _, other := range rivals {
		if topic.Overlap(r.upstream, other.upstream) {
			return fmt.Errorf("upstream, %s overlaps %s of an earlier route, so a message would arrive twice; narrow one, or give it a prefix", r.upstream, other.upstream)
		}
	}
	if r.Direction == Down {
		for _, own := range reportFilters(gateway) {
			if topic.Overlap(r.upstream, own) {
				return fmt.Errorf("upstream, %s overlaps the gateway's own %s", r.upstream, own)
			}
		}
		t.down = append(t.down, r)
		return nil
	}
	for _, other := range t.up {
		if topic.Match(other.local, r.local) {
			return fmt.Errorf("the earlier route for %s takes all of %s; put the narrower one first", other.local, r.local)
		}
	}
	t.up = append(t.up, r)
	return nil
}

func reportFilters(gateway string) []string {
	return []string{report.StatusTopic(gateway), report.EventsTopic(gateway), report.DeviceTopic(gateway, "+"), format.BatchTopic(gateway)}
}

var anyReport = reportFilters("+")

func isReport(name string) bool {
	return strings.HasPrefix(name, report.Root+"/") && slices.ContainsFunc(anyReport, func(filter string) bool { return topic.Match(filter, name) })
}

// Up says whether a local topic goes upstream, and in which lane.
func (t *Table) Up(name string) (buffer.Lane, bool) {
	r := t.Find(name)
	if r != nil && r.Priority {
		return buffer.Priority, true
	}
	return buffer.Normal, r != nil
}

// Find returns the route by which a local topic goes up, or nil.
func (t *Table) Find(name string) *Route {
	for i := range t.up {
		r := &t.up[i]
		if !strings.HasPrefix(name, r.LocalPrefix) || !topic.Match(r.local, name) {
			continue
		}
		// No remapping lets a device publish a gateway's reports.
		if (r.UpstreamPrefix == "" || strings.HasPrefix(r.UpstreamPrefix, report.Root)) && isReport(r.UpstreamName(name)) {
			return nil
		}
		return &r.Route
	}
	return nil
}

// UpstreamName returns the topic on which a local message goes up.
func (r *Route) UpstreamName(local string) string {
	return r.UpstreamPrefix + local[len(r.LocalPrefix):]
}

// LocalName returns the topic on which an upstream message comes down.
func (t *Table) LocalName(upstream string) (string, bool) {
	for _, r := range t.down {
		if rest, ok := strings.CutPrefix(upstream, r.UpstreamPrefix); ok && topic.Match(r.upstream, upstream) {
			local := r.LocalPrefix + rest
			return local, topic.CheckName(local) == nil && !isReport(local)
		}
	}
	return "", false
}

// Subscriptions returns the filters to ask the upstream for.
func (t *Table) Subscriptions() []string {
	var filters []string
	for _, r := range t.down {
		filters = append(filters, r.upstream)
	}
	return filters
}
