// Package access decides which topics a client may publish to and read.
package access

import (
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// A Mosquitto that bridges to this broker says here, and by its will, whether it
// is connected.
const bridgeStates = "$SYS/broker/connection/+/state"

// Mode says what a listener's clients may do before any rule grants them more.
type Mode uint8

// The modes.
const (
	// Own grants each device its own topics.
	Own Mode = iota
	// All grants every topic that no rule denies.
	All
	// Rules grants nothing. As under a Mosquitto ACL, the client is not told
	// what it may not do: any subscription is granted, and then filtered.
	Rules
)

// Client is the one who asks.
type Client struct {
	Device   string
	User     string // empty if it is anonymous
	ID       string
	Listener string // its address
	Mode     Mode
}

// Policy is a set of rules. It never changes, so it is safe for concurrent use.
type Policy struct {
	own            *rule
	main, fallback ruleSet
	denies         bool
	reports        string
}

// NewPolicy returns the policy of a gateway with these rules, which have passed Check.
func NewPolicy(gateway string, rules []Rule) *Policy {
	p := &Policy{own: compile(ownTopics), reports: report.Root + "/#"}
	if gateway != "" {
		p.reports = report.Root + "/" + gateway + "/#"
	}
	for _, r := range rules {
		if r.Fallback {
			p.fallback.add(compile(r))
		} else {
			p.main.add(compile(r))
		}
		p.denies = p.denies || len(r.Deny) > 0
	}
	return p
}

// Reserved reports whether only the gateway itself may publish to name.
func (p *Policy) Reserved(name string) bool {
	return topic.Match("$SYS/#", name) && !topic.Match(bridgeStates, name) || topic.Match(p.reports, name)
}

// MayPublish reports whether c may publish to name, or leave a will there.
func (p *Policy) MayPublish(c *Client, name string) bool {
	return !p.Reserved(name) && p.allows(c, Publish, name)
}

// MaySubscribe reports whether c may hold a subscription to filter.
func (p *Policy) MaySubscribe(c *Client, filter string) bool {
	return c.Mode == Rules || p.allows(c, Subscribe, filter)
}

// May is MayPublish or MaySubscribe.
func (p *Policy) May(c *Client, action Action, wanted string) bool {
	if action == Publish {
		return p.MayPublish(c, wanted)
	}
	return p.MaySubscribe(c, wanted)
}

// MayRead reports whether c may be sent a message on name.
func (p *Policy) MayRead(c *Client, name string) bool { return p.allows(c, Subscribe, name) }

// MayDeliver is MayRead for a message that matches a subscription which c may
// hold. It runs for each delivery, and mostly the subscription has settled it.
func (p *Policy) MayDeliver(c *Client, name string) bool {
	return c.Mode != Rules && !p.denies || p.MayRead(c, name)
}

// Denies reports whether a denial stands in c's way, so that no grant would help.
func (p *Policy) Denies(c *Client, wanted string) bool {
	return p.main.judge(c, Publish, wanted) == denied
}

// allows judges a topic name, or all that a filter selects.
func (p *Policy) allows(c *Client, action Action, wanted string) bool {
	switch p.main.judge(c, action, wanted) {
	case denied:
		return false
	case granted:
		return true
	}
	if c.Mode == All || c.Mode == Own && p.own.grants(c, action, wanted) {
		return true
	}
	return p.fallback.judge(c, action, wanted) == granted
}

type verdict uint8

const (
	undecided verdict = iota
	granted
	denied
)

// ruleSet keeps rules by user, since an ACL may have one for each of thousands.
type ruleSet struct {
	anyUser []*rule
	byUser  map[string][]*rule // "" has those for anonymous clients
}

func (s *ruleSet) add(r *rule) {
	if len(r.users) == 0 {
		s.anyUser = append(s.anyUser, r)
	}
	for _, user := range r.users {
		if s.byUser == nil {
			s.byUser = map[string][]*rule{}
		}
		s.byUser[user] = append(s.byUser[user], r)
	}
}

func (s *ruleSet) judge(c *Client, action Action, wanted string) verdict {
	result := undecided
	for _, rules := range [...][]*rule{s.anyUser, s.byUser[c.User]} {
		for _, r := range rules {
			switch {
			case !r.covers(c):
			case r.deny.selects(c, wanted):
				return denied
			case result == undecided && r.grants(c, action, wanted):
				result = granted
			}
		}
	}
	return result
}

// Suggest returns the rule that would let c do that. It is on one line, for the log.
func Suggest(c *Client, action Action, wanted string) string {
	who := fmt.Sprintf("devices = [%q]", literalPattern.Replace(c.Device))
	if c.Mode == Rules && c.User != "" {
		who = fmt.Sprintf("users = [%q]", c.User)
	}
	return fmt.Sprintf("[[access]] %s %s = [%q]", who, action, wanted)
}

var literalPattern = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
