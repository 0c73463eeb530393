package config

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/edge"
)

// Notes lists what is valid, and probably not what the writer wants.
func (c *Config) Notes() (notes []string) {
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	notes = c.layerNotes()
	if len(c.Bridge.URLs) == 0 {
		note("There is no upstream, so messages are only buffered.")
	}
	c.upstreamNotes(note)
	for _, listener := range c.Edge.Listeners {
		host, _, _ := net.SplitHostPort(listener.Address)
		if listener.Security == edge.Plain && host != "localhost" && !net.ParseIP(host).IsLoopback() {
			note("Anyone who can reach %s can pose as a device: it is plain, and not on loopback.", listener.Address)
		}
	}
	heartbeats := strings.ReplaceAll(c.Watch.HeartbeatTopic, "{device}", "device")
	if _, up := c.Bridge.Routes.Up(heartbeats); !up && len(c.Bridge.URLs) > 0 {
		note("No [[route]] takes %s upstream, so only the verdicts on it go there.", c.Watch.HeartbeatTopic)
	}
	for _, identity := range c.Edge.Shared {
		if c.Edge.Keys[identity] == nil {
			note("The shared identity %q has no key yet.", identity)
		}
	}
	var short int
	for _, identity := range slices.Sorted(maps.Keys(c.Edge.Keys)) {
		if err := topic.CheckLevel(identity); err != nil && !slices.Contains(c.Edge.Shared, identity) {
			note("%q has a key, and will be refused as a device's name: %v.", identity, err)
		}
		if len(c.Edge.Keys[identity]) < keys.Size {
			short++
		}
	}
	if short > 0 {
		note("`pulsegate key list` marks %s as short enough to guess.", words.Plural(short, "key"))
	}
	return notes
}
