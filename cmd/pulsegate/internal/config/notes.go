package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
)

// Notes lists what is valid, and probably not what the writer wants.
func (c *Config) Notes() (notes []string) {
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	notes = c.layerNotes()
	if len(c.Bridge.URLs) == 0 {
		note("There is no upstream, so messages are only buffered.")
	}
	c.upstreamNotes(note)
	if c.File.Remote.AuthorizedKeys != "" && len(c.Operators) == 0 {
		note("remote.authorized_keys holds no key, so remote management is off.")
	}
	notes = append(notes, c.LoginNotes()...)
	for _, filter := range c.Watch.HeartbeatTopics {
		if _, up := c.Bridge.Routes.Up(strings.ReplaceAll(filter, "{device}", "device")); !up && len(c.Bridge.URLs) > 0 {
			note("No [[route]] takes %s upstream, so only the verdicts on it go there.", filter)
		}
	}
	certificates := slices.ContainsFunc(c.File.Listeners, func(l Listener) bool { return l.CAFile != "" })
	for _, identity := range c.Edge.Shared {
		if c.Edge.Keys[identity] == nil && !c.HasUser(identity) && !certificates {
			note("The shared identity %q has no key or password yet.", identity)
		}
	}
	var short int
	for _, identity := range slices.Sorted(maps.Keys(c.Edge.Keys)) {
		if strings.ContainsAny(identity, "+#") && !slices.Contains(c.Edge.Shared, identity) {
			note(`%q has a key, and will be refused as a device's name where access is "own": it cannot hold + or #.`, identity)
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
