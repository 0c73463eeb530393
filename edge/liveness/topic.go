package liveness

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

const placeholder = "{device}"

// Topic recognises heartbeats. It is immutable.
type Topic struct {
	filter string // with + for the level that holds the name
	level  int    // which level that is; -1 if there is none
	// What stands around the name: in the whole topic when exact, else in its level.
	before, after string
	exact         bool // the template has no wildcard
}

// ParseTopic reads a Config.HeartbeatTopic.
func ParseTopic(template string) (*Topic, error) {
	template = cmp.Or(template, DefaultHeartbeatTopic)
	if err := topic.CheckFilter(template); err != nil {
		return nil, fmt.Errorf("heartbeat topic %q: %w", template, err)
	}
	before, after, named := strings.Cut(template, placeholder)
	if strings.ContainsAny(before+after, "{}") {
		return nil, fmt.Errorf("heartbeat topic %q: the only placeholder is %s, at most once", template, placeholder)
	}
	if !named {
		return &Topic{filter: template, level: -1}, nil
	}
	if !strings.ContainsAny(template, "+#") {
		return &Topic{before: before, after: after, exact: true}, nil
	}
	levels := strings.Split(template, "/")
	t := &Topic{level: strings.Count(before, "/")}
	t.before, t.after, _ = strings.Cut(levels[t.level], placeholder)
	levels[t.level] = "+"
	t.filter = strings.Join(levels, "/")
	return t, nil
}

// Match reports whether name is a heartbeat's topic, and whose. An empty device
// stands for the publisher.
func (t *Topic) Match(name string) (device string, ok bool) {
	if !t.exact {
		if !topic.Match(t.filter, name) {
			return "", false
		}
		if t.level < 0 {
			return "", true
		}
		for range t.level {
			_, name, _ = strings.Cut(name, "/")
		}
		name, _, _ = strings.Cut(name, "/")
	}
	if name, ok = strings.CutSuffix(name, t.after); !ok {
		return "", false
	}
	if name, ok = strings.CutPrefix(name, t.before); !ok || name == "" || strings.IndexByte(name, '/') >= 0 {
		return "", false
	}
	return name, true
}
