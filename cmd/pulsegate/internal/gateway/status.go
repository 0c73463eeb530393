package gateway

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/edge"
)

// Status returns the gateway at a glance.
func (g *Gateway) Status() control.Status {
	c := g.applied.Load()
	status := control.Status{
		Gateway: g.name, Started: report.WallTime(g.Clock, g.started),
		Uplink: g.bridge.Uplink(), Health: g.health(), Connections: g.broker.Stats().Connections,
		Incidents: g.incidents(), Overrides: slices.Sorted(maps.Keys(c.Overrides)),
	}
	if fingerprint, operators := g.remote.Status(); operators > 0 {
		status.Remote = &control.Remote{Operators: operators, Fingerprint: fingerprint}
	}
	listeners := c.Edge.Listeners
	for i, address := range g.broker.Addrs() {
		status.Listeners = append(status.Listeners, control.Listener{
			Address: address.String(), Security: string(listeners[i].Security), WebSocket: listeners[i].WebSocket,
		})
	}
	return status
}

func (g *Gateway) health() report.Health {
	c := g.applied.Load()
	warnings := slices.Concat(g.store.Warnings(), g.history.Warnings(), g.bridge.Warnings(), g.broker.Warnings(), g.watcher.Warnings(), g.warnings(c))
	return report.Health{
		Version: g.Version, ConfigHash: c.hash, Buffer: g.store.Stats().BufferHealth, Devices: g.watcher.Counts(),
		UplinkBytesPerDay: g.bridge.Stats().BytesPerDay,
		CertificateExpiry: report.Time{Time: c.Expiring.NotAfter}, Warnings: append([]report.Warning{}, warnings...),
		Silences: g.statusSilences(), Roster: g.store.RosterID(), DeviceTopics: deviceTopics(c.Config),
	}
}

// statusSilences are for a monitor that did not hear them begin. They are dated by
// the status's own clock, which differs from the history's while it is not set.
func (g *Gateway) statusSilences() []report.Silence {
	silences := g.history.Silences().At(g.name)
	var ahead time.Duration
	if !g.Clock.Known() {
		ahead = report.WallTime(g.Clock, g.Clock.Stamp()).Sub(g.history.Now())
	}
	for i := range silences {
		s := &silences[i]
		s.Gateway, s.From.Time, s.To.Time = "", s.From.Add(ahead), s.To.Add(ahead)
	}
	return silences[max(len(silences)-report.MaxSilences, 0):]
}

// deviceTopics says where heartbeats land upstream or, if they stay here, what
// else does. A monitor finds by it the sites whose devices share topics.
func deviceTopics(c *config.Config) (topics []string) {
	liveness := c.File.Liveness
	for _, pattern := range slices.Compact(append([]string{liveness.HeartbeatTopic()}, liveness.HeartbeatTopics...)) {
		if route := c.Bridge.Routes.Find(pattern); route != nil {
			topics = append(topics, route.UpstreamName(pattern))
		}
	}
	if topics == nil {
		topics = c.Bridge.Routes.Publications()
	}
	return topics[:min(len(topics), maxDeviceTopics)]
}

// A status must stay small.
const maxDeviceTopics = 4

// It can take weeks to get somebody to a box.
const certificateNotice = 30 * 24 * time.Hour

func (g *Gateway) warnings(c *applied) (warnings []report.Warning) {
	warn := func(code, format string, args ...any) {
		warnings = append(warnings, report.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
	if c.refusal != nil {
		// The cause may quote the config, which is not for the upstream to see.
		warn("reload_refused", "The last reload was refused, so the config on disk is not the one in force. `pulsegate reload` says why.")
	}
	if c.OverridesErr != nil {
		warn("overrides_ignored", "Some settings that were changed by command no longer fit the config, and are not in force. `pulsegate check` says which, and what to do.")
	}
	onlyPSK := !slices.ContainsFunc(c.Edge.Listeners, func(l edge.Listener) bool { return l.Security != edge.PSK })
	if onlyPSK && len(c.Edge.Keys) == 0 {
		warn("no_keys", "No device can connect yet. `pulsegate key add NAME` admits one.")
	}
	if open := c.OpenToTheNetwork(); open != nil {
		warn("open_listener", "Anyone who can reach %s is admitted. Give the listener a password_file, or keep it to 127.0.0.1.", strings.Join(open, " or "))
	}
	now, known := g.Clock.Wall(g.Clock.Stamp())
	switch left := c.Expiring.NotAfter.Sub(now); {
	case !known:
		warn(report.ClockNotSet, "The clock is not set, so the times sent now are marked uncertain. Those still buffered are corrected once it is; check the box's NTP service.")
	case c.Expiring.Path == "":
	case left <= 0:
		warn("certificate_expired", "The certificate in %s expired %s ago. Replace it, and reload.", c.Expiring.Path, words.Age(-left))
	case left < certificateNotice:
		warn("certificate_expiring", "The certificate in %s expires on %s. Replace it, and reload.", c.Expiring.Path, c.Expiring.NotAfter.Format(time.DateOnly))
	}
	return warnings
}
