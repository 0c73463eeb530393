package access

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// The placeholders that a rule's filters may hold.
const (
	DevicePlaceholder   = "{device}"
	UserPlaceholder     = "{user}"
	ClientIDPlaceholder = "{client_id}"
)

// Rule grants topics to some clients, or denies them. A client has to fit each
// of Devices, Users and Listeners that is given.
type Rule struct {
	Devices   []string // patterns
	Users     []string
	Anonymous bool     // clients with no user count among Users
	Listeners []string // addresses

	// Topic filters. Deny is for publishing and reading alike, and beats a grant.
	Publish, Subscribe, Deny []string

	// Fallback rules are asked only about a topic that the others neither grant
	// nor deny, as the patterns of a Mosquitto ACL are.
	Fallback bool
}

var ownTopics = Rule{
	Publish:   []string{"gate/{device}/#"},
	Subscribe: []string{"gate/{device}/#", "cmd/{device}/#"},
}

// Check says why r cannot be used, if it cannot.
func (r Rule) Check() error {
	for _, pattern := range r.Devices {
		if err := glob.Check(pattern); err != nil {
			return fmt.Errorf("device pattern %q: %w", pattern, err)
		}
	}
	for _, name := range slices.Concat(r.Devices, r.Users) {
		if err := topic.CheckPlaceholders(name); err != nil {
			return err
		}
	}
	if slices.Contains(r.Users, "") {
		return errors.New("a user's name cannot be empty; anonymous = true stands for clients that have none")
	}
	for _, filter := range slices.Concat(r.Publish, r.Subscribe, r.Deny) {
		err := cmp.Or(topic.CheckFilter(filter), topic.CheckPlaceholders(filter, DevicePlaceholder, UserPlaceholder, ClientIDPlaceholder))
		if err != nil {
			return fmt.Errorf("filter %q: %w", filter, err)
		}
	}
	return nil
}

// Action is what a client wants to do with a topic.
type Action uint8

// The actions.
const (
	Publish Action = iota
	Subscribe
)

func (a Action) String() string { return [...]string{"publish", "subscribe"}[a] }

// rule is a Rule that is ready for use.
type rule struct {
	devices, users, listeners []string
	allow                     [2]templates // by action
	deny                      templates
	plainNamesOnly            bool // it grants nothing to a user or client id that holds a wildcard
}

func compile(r Rule) *rule {
	ready := &rule{devices: r.Devices, users: r.Users, listeners: r.Listeners}
	if r.Anonymous {
		ready.users = append(slices.Clip(r.Users), "")
	}
	ready.allow[Publish], ready.allow[Subscribe], ready.deny = parse(r.Publish), parse(r.Subscribe), parse(r.Deny)
	ready.plainNamesOnly = r.Fallback || slices.ContainsFunc(slices.Concat(r.Publish, r.Subscribe, r.Deny), func(filter string) bool {
		return strings.Contains(filter, UserPlaceholder) || strings.Contains(filter, ClientIDPlaceholder)
	})
	return ready
}

// covers leaves the user to ruleSet.
func (r *rule) covers(c *Client) bool {
	if len(r.listeners) > 0 && !slices.Contains(r.listeners, c.Listener) {
		return false
	}
	return len(r.devices) == 0 || glob.MatchAny(r.devices, c.Device)
}

func (r *rule) grants(c *Client, action Action, wanted string) bool {
	// Such a client would slip past the rule's own denials.
	if r.plainNamesOnly && (hasWildcard(c.User) || hasWildcard(c.ID)) {
		return false
	}
	return r.allow[action].selects(c, wanted)
}

func hasWildcard(name string) bool { return strings.ContainsAny(name, "+#") }

// template is a filter in pieces: text, and the placeholders between.
type template []string

type templates []template

var piece = regexp.MustCompile(`(?s)\{device\}|\{user\}|\{client_id\}|[^{]+|\{`)

func parse(filters []string) (all templates) {
	for _, filter := range filters {
		all = append(all, piece.FindAllString(filter, -1))
	}
	return all
}

func (all templates) selects(c *Client, wanted string) bool {
	return slices.ContainsFunc(all, func(t template) bool { return t.selects(c, wanted) })
}

func (t template) selects(c *Client, wanted string) bool {
	filter := make([]byte, 0, 128) // on the stack: this runs for each filtered delivery
	for i, text := range t {
		switch text {
		case DevicePlaceholder:
			text = c.Device
		case UserPlaceholder:
			text = c.User
		case ClientIDPlaceholder:
			text = c.ID
		default:
			if len(t) == 1 {
				return topic.Match(text, wanted)
			}
			filter = append(filter, text...)
			continue
		}
		// A name is never a wildcard, and a device named $SYS does not own $SYS/#.
		if text == "" || hasWildcard(text) || i == 0 && text[0] == '$' {
			return false
		}
		filter = append(filter, text...)
	}
	return topic.Match(string(filter), wanted)
}
