package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	// topicClash is the code of both the event and the warning.
	topicClash report.EventType = "topic_clash"
	// Looking for clashes walks the fleet, so it waits for newcomers to gather.
	clashInterval = 2 * time.Second
)

// clashes says when to look for them again.
type clashes struct {
	stale   bool // devices or routes have changed
	checked time.Time
}

// clash is an example of a device whose upstream topic is that of a namesake at another site.
type clash struct {
	device, topic, other string
}

func (c *clash) message() string {
	return fmt.Sprintf("Its device %s and the one at %s both publish upstream on %s, so their messages cannot be told apart. "+
		"Give each site's up route `upstream_prefix = \"sites/{id}/\"`, or name the device with --roaming if it is one that moves.", c.device, c.other, c.topic)
}

func (f *fleet) findClashes() {
	byPattern := map[string][]*gateway{}
	for _, name := range slices.Sorted(maps.Keys(f.gateways)) {
		g := f.gateways[name]
		g.clash = nil
		if g.Health != nil {
			for _, pattern := range g.Health.DeviceTopics {
				byPattern[pattern] = append(byPattern[pattern], g)
			}
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(byPattern)) {
		if len(byPattern[pattern]) > 1 {
			findNamesakes(byPattern[pattern], pattern)
		}
	}
}

// findNamesakes gives each gateway its clash on the first name, so that the message stays the same.
func findNamesakes(gateways []*gateway, pattern string) {
	note := func(g, other *gateway, device string) {
		if g.clash == nil || device < g.clash.device {
			g.clash = &clash{device, strings.ReplaceAll(pattern, "{device}", device), other.name}
		}
	}
	first := map[string]*gateway{}
	for _, g := range gateways {
		for name, d := range g.devices {
			switch other := first[name]; {
			case d.roamer != nil:
			case other == nil:
				first[name] = g
			case other != g:
				note(g, other, name)
				note(other, g, name)
			}
		}
	}
}

// announceClashes tells of each gateway's clash once, and returns when to call it again.
func (f *fleet) announceClashes(now time.Time) (next time.Time) {
	if !f.clashes.stale {
		return now.Add(longestSilence)
	}
	if due := f.clashes.checked.Add(clashInterval); due.After(now) {
		return due
	}
	f.findClashes()
	f.clashes = clashes{checked: now}
	for _, name := range slices.Sorted(maps.Keys(f.gateways)) {
		g := f.gateways[name]
		if g.Clashing == (g.clash != nil) {
			continue
		}
		g.Clashing = g.clash != nil
		f.unsaved.noteGateway(g)
		if g.Clashing {
			f.changes = append(f.changes, change{event: &event{
				Origin: report.Origin{Gateway: name}, Type: topicClash, Time: report.Time{Time: now},
				Device: g.clash.device, Topic: g.clash.topic, Message: g.clash.message(),
			}})
		}
	}
	return now.Add(longestSilence)
}
