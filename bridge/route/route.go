// Package route decides which topics cross the bridge, and under what name.
package route

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Direction is the way that a route's messages travel.
type Direction string

// The directions.
const (
	Up   Direction = "up"
	Down Direction = "down"
	Both Direction = "both"
)

// Route joins the local topics LocalPrefix+Filter to the upstream topics
// UpstreamPrefix+Filter. In all three, {id} stands for the gateway's id.
type Route struct {
	Direction                   Direction
	Filter                      string
	LocalPrefix, UpstreamPrefix string
	Priority                    bool          // up: ahead of the backlog
	Expiry                      time.Duration // up: not worth sending after this long
	Once                        bool          // down: a retained message runs once, and is not retained here
}

func (r *Route) local() string    { return r.LocalPrefix + r.Filter }
func (r *Route) upstream() string { return r.UpstreamPrefix + r.Filter }

// UpstreamName returns the topic on which a local message goes up.
func (r *Route) UpstreamName(local string) string {
	return r.UpstreamPrefix + local[len(r.LocalPrefix):]
}

func (r *Route) localName(upstream string) string {
	return r.LocalPrefix + upstream[len(r.UpstreamPrefix):]
}

// isSystem reports whether a topic is the broker's. Others that start with $ are
// ordinary, and a device that uses AWS's shadows gets its answers under $aws/.
func isSystem(name string) bool {
	root, _, _ := strings.Cut(name, "/")
	return root == "$SYS" || root == "$share"
}

func (r *Route) check() error {
	local := r.local()
	switch {
	case r.Direction != Up && r.Direction != Down && r.Direction != Both:
		return fmt.Errorf(`direction %q is not "up", "down" or "both"`, r.Direction)
	case r.Expiry < 0:
		return errors.New("expiry cannot be negative")
	case r.Direction == Down && (r.Priority || r.Expiry != 0):
		return errors.New("priority and expiry are for routes that go up")
	case r.Direction == Up && r.Once:
		return errors.New("once is for routes that come down")
	case r.Direction != Up && (isSystem(local) || strings.HasPrefix(local, report.Root+"/")):
		return fmt.Errorf("the local topics %s are the gateway's own", local)
	case r.Filter == "" && (r.LocalPrefix == "" || r.UpstreamPrefix == ""):
		return errors.New("a route needs a filter, or one whole topic in each prefix")
	}
	for _, prefix := range []string{r.LocalPrefix, r.UpstreamPrefix} {
		joinsWildcard := strings.IndexAny(r.Filter, "+#") == 0 && !strings.HasSuffix(prefix, "/")
		if prefix != "" && (joinsWildcard || topic.CheckName(prefix) != nil) {
			return fmt.Errorf("the prefix %q must end in / before a wildcard, and hold none itself", prefix)
		}
	}
	for _, filter := range []string{local, r.upstream()} {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("the filter %q: %w", filter, err)
		}
		if strings.ContainsAny(filter, "{}") {
			return fmt.Errorf("%q: the only placeholder is {id}", filter)
		}
		if err := topic.CheckPlaceholders(filter, "{id}"); err != nil {
			return fmt.Errorf("%q: %w", filter, err)
		}
		if strings.ContainsFunc(filter, topic.Unportable) {
			return fmt.Errorf("%q holds a control character, on which a broker may close the connection", filter)
		}
	}
	return nil
}
