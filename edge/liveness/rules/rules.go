// Package rules says what a message means for liveness: which device it speaks
// of, and whether that device is running. docs/device-kinds.md shows the table.
package rules

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// DefaultHeartbeatTopic is where heartbeats go unless the operator says otherwise.
const DefaultHeartbeatTopic = "gate/{device}/heartbeat"

// AnyPayload in a list of payloads stands for every payload.
const AnyPayload = "*"

// Rule gives the meaning of the messages on some topics.
type Rule struct {
	// Topic is a topic filter, in which {device} stands for the device's name;
	// without it, a message speaks of its publisher. {parent} names the hub that
	// the device is behind. {group} tells apart devices that have one name.
	// Written as {device...}, a placeholder takes one or more levels.
	Topic string
	// Parent names the hub, where the topic does not.
	Parent string
	// Offline lists the payloads that say that the device is gone. Any other
	// says that it is running.
	Offline []string
	// Heartbeat says that the messages come by themselves, so that their absence is news.
	Heartbeat bool

	kind    string   // the product, in the built-in table
	leaving []string // the payloads that announce an orderly stop
	passive bool     // a message does not undo the word that the device is offline
	common  bool     // clients of other kinds have such topics too
	binding binding
	except  string // a first level under the will that is no device
}

// binding limits a rule whose topic is too common to go by alone.
type binding uint8

const (
	unbound binding = iota
	// besideWill applies to wills, and to messages that name the same device as
	// their connection's will of this kind.
	besideWill
	// underWill applies below the name in a will of the same kind. The
	// publisher is the parent.
	underWill
)

// Meaning is what a message says of a device.
type Meaning uint8

// The meanings.
const (
	Heartbeat Meaning = iota + 1
	Online            // it has started, or is reachable again
	Data              // it has sent something, maybe long ago
	Offline
	Leaving
)

// Sign is what one message says.
type Sign struct {
	Meaning Meaning
	Device  string // empty for the publisher itself
	Parent  string
	Group   string
	// Relayed says that the publisher is the device's hub, whatever its name.
	Relayed bool
}

// Will is what a connection's will says about it.
type Will struct {
	Device, Group string
	// Tentative says that the topic has a form that other clients use too, so
	// that a proper client id is the better name.
	Tentative bool

	base  string      // the text that names the device
	bound []*compiled // the rules that apply beside it
}

// Set is the rules in force. It is immutable.
type Set struct {
	all []*compiled
	// Every publish is looked up, so the unbound rules are listed by the first byte that they can match.
	byFirst [256][]*compiled
}

type compiled struct {
	Rule
	template template
}

// Check says what is wrong with a rule, if anything.
func (r Rule) Check() error {
	_, err := r.compile()
	return err
}

func (r Rule) compile() (compiled, error) {
	t, err := parseTemplate(r.Topic)
	switch {
	case err != nil:
	case t.has(parentField) && r.Parent != "":
		err = errors.New("it names the parent, so the rule cannot name one too")
	case (t.has(parentField) || r.Parent != "") && !t.has(deviceField):
		err = errors.New("a rule with a parent needs {device} in its topic")
	}
	if err != nil {
		return compiled{}, fmt.Errorf("topic %q: %w", r.Topic, err)
	}
	return compiled{r, t}, nil
}

// New returns the operator's rules, then the heartbeat topics, then the built-in
// table. The first that matches a message counts.
func New(own []Rule, heartbeatTopics []string) (*Set, error) {
	if len(heartbeatTopics) == 0 {
		heartbeatTopics = []string{DefaultHeartbeatTopic}
	}
	all := slices.Clone(own)
	for _, filter := range heartbeatTopics {
		all = append(all, Rule{Topic: filter, Heartbeat: true})
	}
	var s Set
	for _, r := range append(all, builtIn...) {
		c, err := r.compile()
		if err != nil {
			return nil, err
		}
		s.all = append(s.all, &c)
		for first := range s.byFirst {
			if prefix := c.template.prefix; r.binding == unbound && (prefix == "" || prefix[0] == byte(first)) {
				s.byFirst[first] = append(s.byFirst[first], &c)
			}
		}
	}
	return &s, nil
}

// Read returns what a message says, if anything. It came over a connection with that will,
// which may be nil.
func (s *Set) Read(will *Will, name string, payload []byte) (Sign, bool) {
	if name == "" {
		return Sign{}, false
	}
	var found captures
	for _, r := range s.byFirst[name[0]] {
		if r.template.match(name, &found) {
			return r.sign(&found, payload)
		}
	}
	if will == nil {
		return Sign{}, false
	}
	for _, r := range will.bound {
		if r.matchBeside(will, name, &found) {
			return r.sign(&found, payload)
		}
	}
	return Sign{}, false
}

func (r *compiled) matchBeside(will *Will, name string, found *captures) bool {
	if r.binding == besideWill {
		return r.template.match(name, found) && found[deviceField] == will.base && found[groupField] == will.Group
	}
	rest, below := strings.CutPrefix(name, will.base)
	rest, whole := strings.CutPrefix(rest, "/")
	first, _, _ := strings.Cut(rest, "/")
	matches := below && whole && first != r.except && r.template.match(rest, found)
	found[groupField] = will.base
	return matches
}

func (r *compiled) sign(found *captures, payload []byte) (Sign, bool) {
	meaning := r.meaning(payload)
	if meaning == 0 {
		return Sign{}, false
	}
	return Sign{
		Meaning: meaning, Device: asName(found[deviceField]), Parent: cmp.Or(r.Parent, asName(found[parentField])),
		Group: found[groupField], Relayed: r.binding == underWill,
	}, true
}

// asName makes one topic level of a name that spanned several.
func asName(levels string) string {
	if strings.IndexByte(levels, '/') < 0 {
		return levels
	}
	return topic.EscapeLevel(levels)
}

func (r *compiled) meaning(payload []byte) Meaning {
	switch {
	case among(payload, r.leaving):
		return Leaving
	case among(payload, r.Offline):
		return Offline
	case r.Heartbeat:
		return Heartbeat
	case len(payload) == 0 && (r.Offline != nil || r.passive):
		return 0 // somebody is clearing a retained message
	case r.passive:
		return Data
	}
	return Online
}

// among compares without regard to case or white space, so that JSON matches
// however it is laid out.
func among(payload []byte, texts []string) bool {
	const longest = 256
	for _, text := range texts {
		if text == AnyPayload || len(payload) <= longest && bytes.EqualFold(squeeze(payload), squeeze([]byte(text))) {
			return true
		}
	}
	return false
}

func squeeze(text []byte) []byte {
	if !bytes.ContainsAny(text, " \t\r\n") {
		return text
	}
	return bytes.Join(bytes.Fields(text), nil)
}

// ReadWill returns the device that a will announces the end of, or nil if no rule knows.
func (s *Set) ReadWill(name string, payload []byte) *Will {
	var found captures
	name = strings.Clone(name)
	for _, r := range s.all {
		if r.binding == underWill || !r.template.match(name, &found) || found[deviceField] == "" || r.meaning(payload) != Offline {
			continue
		}
		will := &Will{Device: asName(found[deviceField]), Group: found[groupField], Tentative: r.common, base: found[deviceField]}
		for _, other := range s.all {
			if other.binding != unbound && other.kind == r.kind {
				will.bound = append(will.bound, other)
			}
		}
		return will
	}
	return nil
}

// The last levels that people give the topic of a will.
var willSuffixes = []string{"status", "state", "lwt", "will", "online", "offline", "availability", "available", "connected", "alive"}

// GuessWill returns the device that a will of no known kind seems to be about,
// as "pump" in site/pump/status, or nil.
func GuessWill(willTopic string) *Will {
	rest, last, _ := cutLeaving(willTopic, 1)
	if rest == "" {
		return nil
	}
	name := last
	if slices.Contains(willSuffixes, strings.ToLower(strings.TrimPrefix(last, "$"))) {
		name = rest[strings.LastIndexByte(rest, '/')+1:]
	} else if !slices.Contains(willSuffixes, strings.ToLower(rest[strings.LastIndexByte(rest, '/')+1:])) {
		return nil // neither NAME/status nor status/NAME
	}
	return &Will{Device: strings.Clone(name), Tentative: true}
}
