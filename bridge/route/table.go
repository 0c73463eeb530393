package route

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Error says which route is wrong.
type Error struct {
	Index int
	Err   error
}

func (e *Error) Error() string { return fmt.Sprintf("route %d: %v", e.Index+1, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Table holds routes that were checked. In each direction, the first that matches wins. It never changes.
type Table struct {
	up, down      []entry
	subscriptions []string
}

type entry struct {
	Route
	source string // the whole filter, on the side that messages come from
}

var defaults = []Route{
	{Direction: Up, Filter: "gate/#"},
	{Direction: Down, Filter: "cmd/#", UpstreamPrefix: report.Root + "/{id}/"},
}

// NewTable checks routes and fills in the gateway's id. With none, it returns
// the defaults. Its errors are of type *Error.
func NewTable(gateway string, routes []Route) (*Table, error) {
	if len(routes) == 0 {
		routes = defaults
	}
	t := &Table{}
	for i, r := range routes {
		for _, text := range []*string{&r.Filter, &r.LocalPrefix, &r.UpstreamPrefix} {
			*text = strings.ReplaceAll(*text, "{id}", gateway)
		}
		err := r.check()
		if err == nil {
			err = t.add(r)
		}
		if err != nil {
			return nil, &Error{i, err}
		}
	}
	return t, nil
}

// add refuses a route that never applies, unless an earlier one does just what it asks.
func (t *Table) add(r Route) (err error) {
	before := len(t.up) + len(t.down)
	hidden := func(by *entry, source string) error {
		return fmt.Errorf("the earlier route for %s takes all of %s; put the narrower one first", by.source, source)
	}
	if r.Direction != Down {
		wider := covering(t.up, r.local(), func(e *entry) string { return e.LocalPrefix })
		if wider == nil {
			t.up = append(t.up, entry{r, r.local()})
		} else if wider.UpstreamName(r.local()) != r.upstream() || wider.Priority != r.Priority || wider.Expiry != r.Expiry {
			err = hidden(wider, r.local())
		}
	}
	if r.Direction != Up {
		wider := covering(t.down, r.upstream(), func(e *entry) string { return e.UpstreamPrefix })
		if wider == nil {
			t.down = append(t.down, entry{r, r.upstream()})
			t.subscribe(r.upstream())
		} else if wider.localName(r.upstream()) != r.local() || wider.Once != r.Once {
			err = hidden(wider, r.upstream())
		}
	}
	if len(t.up)+len(t.down) > before {
		return nil
	}
	return err
}

// covering returns the first entry that selects a topic, or all of a filter.
// A filter that ends in /# also selects its parent, which no prefix can be cut from.
func covering(entries []entry, name string, prefix func(*entry) string) *entry {
	for i := range entries {
		if e := &entries[i]; strings.HasPrefix(name, prefix(e)) && topic.Match(e.source, name) {
			return e
		}
	}
	return nil
}

// subscribe keeps the subscriptions from overlapping, since a broker may send a copy for each.
func (t *Table) subscribe(filter string) {
	for {
		i := slices.IndexFunc(t.subscriptions, func(other string) bool { return topic.Overlap(filter, other) })
		if i < 0 {
			t.subscriptions = append(t.subscriptions, filter)
			return
		}
		filter = union(filter, t.subscriptions[i])
		t.subscriptions = slices.Delete(t.subscriptions, i, i+1)
	}
}

// union returns the narrowest filter that selects all that two overlapping filters do.
func union(a, b string) string {
	as, bs := strings.Split(a, "/"), strings.Split(b, "/")
	for i := range as {
		switch {
		case as[i] == "#" || i == len(bs) || bs[i] == "#":
			return strings.Join(append(as[:i], "#"), "/")
		case as[i] != bs[i]:
			as[i] = "+"
		}
	}
	return strings.Join(append(as, bs[len(as):]...), "/")
}

var ownTopics = []string{
	report.StatusTopic("+"), report.EventsTopic("+"), report.DeviceTopic("+", "+"), format.BatchTopic("+"), report.Root + "/+/remote/#",
}

// IsOwn reports whether only gateways and their operators use a topic. No route carries those.
func IsOwn(name string) bool {
	return strings.HasPrefix(name, report.Root+"/") && slices.ContainsFunc(ownTopics, func(filter string) bool { return topic.Match(filter, name) })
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
	e := covering(t.up, name, func(e *entry) string { return e.LocalPrefix })
	if e == nil {
		return nil
	}
	mayBeOwn := strings.HasPrefix(e.UpstreamPrefix, report.Root) || strings.HasPrefix(report.Root, e.UpstreamPrefix)
	if mayBeOwn && IsOwn(e.UpstreamName(name)) {
		return nil
	}
	return &e.Route
}

// Destination is where a message from the upstream goes.
type Destination struct {
	Topic string
	Once  bool
}

// Down returns where an upstream topic comes down, if it does.
func (t *Table) Down(upstream string) (Destination, bool) {
	e := covering(t.down, upstream, func(e *entry) string { return e.UpstreamPrefix })
	if e == nil || IsOwn(upstream) {
		return Destination{}, false
	}
	local := e.localName(upstream)
	return Destination{local, e.Once || topic.Match("cmd/#", local)}, topic.CheckName(local) == nil && !IsOwn(local) && !isSystem(local)
}

// Subscriptions returns the filters to ask the upstream for. No two overlap. The caller must not change them.
func (t *Table) Subscriptions() []string { return t.subscriptions }

// Publications returns the upstream filters of the routes that go up.
func (t *Table) Publications() (filters []string) {
	for _, r := range t.up {
		filters = append(filters, r.upstream())
	}
	return filters
}

// Subscription returns the one of them that selects an upstream topic, or "".
func (t *Table) Subscription(upstream string) string {
	for _, filter := range t.subscriptions {
		if topic.Match(filter, upstream) {
			return filter
		}
	}
	return ""
}

// ComesDown reports whether a local filter selects any topic that comes down.
func (t *Table) ComesDown(filter string) bool {
	return slices.ContainsFunc(t.down, func(e entry) bool { return topic.Overlap(e.local(), filter) })
}

// Echoes reports whether something that goes up may also match a route that comes down.
func (t *Table) Echoes() bool {
	return slices.ContainsFunc(t.up, func(up entry) bool {
		return slices.ContainsFunc(t.down, func(down entry) bool { return topic.Overlap(up.upstream(), down.source) })
	})
}

// Uploads lists what goes up, and where. Two tables with the same list fill the upstream alike.
func (t *Table) Uploads() (pairs []string) {
	for _, e := range t.up {
		pairs = append(pairs, e.source, e.upstream())
	}
	return pairs
}
