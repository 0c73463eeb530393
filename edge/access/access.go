// Package access decides which topics a device may publish and subscribe to.
package access

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Placeholder stands for the device's name in a rule's filters.
const Placeholder = "{device}"

// A Mosquitto that bridges to this broker says here, and by its will, whether it
// is connected.
const bridgeStates = "$SYS/broker/connection/+/state"

// Rule grants topics to devices.
type Rule struct {
	// Devices holds path.Match patterns. A rule with none is for every device.
	Devices []string
	// Publish and Subscribe hold topic filters, which may use {device}.
	Publish, Subscribe []string
}

var ownTopics = Rule{
	Publish:   []string{"gate/{device}/#"},
	Subscribe: []string{"gate/{device}/#", "cmd/{device}/#"},
}

// Check says why r cannot be used, if it cannot.
func (r Rule) Check() error {
	for _, pattern := range r.Devices {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("device pattern %q: %w", pattern, err)
		}
	}
	for _, filter := range slices.Concat(r.Publish, r.Subscribe) {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("filter %q: %w", filter, err)
		}
	}
	return nil
}

func (r Rule) covers(device string) bool {
	return len(r.Devices) == 0 || slices.ContainsFunc(r.Devices, func(pattern string) bool {
		matched, _ := path.Match(pattern, device) // a bad pattern grants nothing
		return matched
	})
}

// Client is the one who asks.
type Client struct {
	Device     string
	Unconfined bool // its listener has access = "all"
}

// Policy is a set of rules. It never changes, so it is safe for concurrent use.
type Policy struct {
	rules   []Rule
	reports string
}

// NewPolicy grants each device its own topics and what the rules add.
func NewPolicy(gateway string, rules []Rule) *Policy {
	reports := report.Root + "/#"
	if gateway != "" {
		reports = report.Root + "/" + gateway + "/#"
	}
	return &Policy{rules: append([]Rule{ownTopics}, rules...), reports: reports}
}

// Reserved reports whether only the gateway itself may publish to name.
func (p *Policy) Reserved(name string) bool {
	return topic.Match("$SYS/#", name) && !topic.Match(bridgeStates, name) || topic.Match(p.reports, name)
}

// MayPublish reports whether c may publish to name, or leave a will there.
func (p *Policy) MayPublish(c Client, name string) bool {
	return !p.Reserved(name) && p.grants(c, name, func(r Rule) []string { return r.Publish })
}

// MaySubscribe reports whether c may read every topic that filter selects.
func (p *Policy) MaySubscribe(c Client, filter string) bool {
	return p.grants(c, filter, func(r Rule) []string { return r.Subscribe })
}

func (p *Policy) grants(c Client, wanted string, filtersOf func(Rule) []string) bool {
	if c.Unconfined {
		return true
	}
	// A name that is not one plain level would reach into others' topics.
	if topic.CheckLevel(c.Device) != nil {
		return false
	}
	for _, rule := range p.rules {
		if !rule.covers(c.Device) {
			continue
		}
		for _, filter := range filtersOf(rule) {
			if strings.HasPrefix(c.Device, "$") && strings.HasPrefix(filter, Placeholder) {
				continue // a device named $SYS does not own $SYS/#
			}
			if selects(filter, c.Device, wanted) {
				return true
			}
		}
	}
	return false
}

// selects fills in the device's name on the stack: this runs for each publish
// to a new topic.
func selects(filter, device, wanted string) bool {
	before, after, found := strings.Cut(filter, Placeholder)
	switch {
	case !found:
		return topic.Match(filter, wanted)
	case !strings.Contains(after, Placeholder):
		return topic.Match(before+device+after, wanted)
	}
	return topic.Match(strings.ReplaceAll(filter, Placeholder, device), wanted)
}

// Suggest returns the rule that would let device publish or subscribe, as verb
// says, to wanted. It is on one line, for the log.
func Suggest(device, verb, wanted string) string {
	return fmt.Sprintf("[[access]] devices = [%q] %s = [%q]", literalPattern.Replace(device), verb, wanted)
}

var literalPattern = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
