// Package returning holds commands for the subscribers that a restart has cut off.
//
// A clean session loses its subscriptions when the gateway stops, and the commands
// that waited upstream arrive before its client is back. So the filters of such
// sessions are stored. For a short time after a start, a command that matches one
// waits, on disk, until that subscriber has subscribed again.
package returning

import (
	"container/list"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/index"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
)

// Grace is how long after a start subscribers are waited for. It covers the usual clients' longest backoff.
const Grace = 2 * time.Minute

const (
	subscriberKey = "edge/subscriber/"
	commandKey    = "edge/command/"

	maxFilters, maxFilterLength = 16, 256 // of one subscriber
	subscriberRoom, commandRoom = 2 << 20, 4 << 20
	overhead                    = 128 // of a subscriber or a command, in memory
)

// List is for one goroutine.
type List struct {
	Journal *journal.Journal
	Timers  *deadline.Schedule
	// Missed is told of a command that nobody got.
	Missed func(upstream, local string)
	// Retains reports whether a topic has that retained value, which a later subscriber gets.
	Retains func(topic, payload string) bool

	subscribers     map[string]*subscriber
	recent          list.List // of subscribers, the latest to subscribe last
	subscriberBytes int

	awaited      *index.Index[*[]*subscriber] // by filter; nil after Grace
	known        map[string]bool              // devices that have not subscribed since the start
	commandBytes int64
	lastCommand  uint64
	timer        deadline.Timer
}

type subscriber struct {
	name     string
	filters  []string
	back     []string // the filters that it has subscribed to during Grace
	commands []*Command
	place    *list.Element
}

func (s *subscriber) size() int { return overhead + len(s.name) + len(strings.Join(s.filters, "")) }

// Command is one that is held.
type Command struct {
	*kept.Message
	number    uint64
	upstream  string
	delivered bool // to somebody
	waiting   int
}

// Done reports whether c waits for nobody, and is in no queue.
func (c *Command) Done() bool { return c.waiting == 0 && c.Deliveries == 0 }

func (c *Command) key() string { return fmt.Sprintf("%s%016x", commandKey, c.number) }

// deliveryKey is the row that says that s has yet to get c. It sorts after c's own.
func (c *Command) deliveryKey(s *subscriber) string { return c.key() + "/" + s.name }

func (c *Command) row() []byte {
	var delivered uint64
	if c.delivered {
		delivered = 1
	}
	return append(c.Append(field.AppendUvarints(nil, c.number, delivered)), c.upstream...)
}

// Load reads what the last run stored, and starts to wait. A known device with no
// stored filter, as after an upgrade, is expected on its own command topics.
func (l *List) Load(known []string) error {
	l.known = map[string]bool{}
	for _, device := range known {
		l.known[device] = true
	}
	l.subscribers, l.awaited = map[string]*subscriber{}, index.New[*[]*subscriber]()
	var last *Command
	_, err := l.Journal.Load(buffer.Meta, func(key string, value *field.Reader) bool {
		switch {
		case strings.HasPrefix(key, subscriberKey):
			l.await(l.subscriber(key[len(subscriberKey):]), strings.Split(string(value.Rest), "\x00"))
		case last != nil && strings.HasPrefix(key, last.key()+"/"):
			l.assign(last, l.subscriber(key[len(last.key())+1:]))
		case strings.HasPrefix(key, commandKey):
			c := &Command{number: value.Uvarint(), delivered: value.Uvarint() == 1, Message: kept.Read(value), upstream: string(value.Rest)}
			if c.Message == nil {
				return false
			}
			l.add(c)
			last = c
		}
		return true
	})
	l.timer.Fire = l.stopWaiting
	l.Timers.After(&l.timer, Grace)
	return err
}

func (l *List) subscriber(name string) *subscriber {
	s := l.subscribers[name]
	if s == nil {
		s = &subscriber{name: strings.Clone(name)}
		s.place, l.subscribers[s.name] = l.recent.PushBack(s), s
		l.subscriberBytes += s.size()
	}
	return s
}

func (l *List) await(s *subscriber, filters []string) {
	l.setFilters(s, filters)
	for _, filter := range filters {
		group, ok := l.awaited.Get(filter)
		if !ok {
			group = new([]*subscriber)
			l.awaited.Add(filter, filter, group)
		}
		*group = append(*group, s)
	}
}

func (l *List) setFilters(s *subscriber, filters []string) {
	l.subscriberBytes -= s.size()
	s.filters = filters
	l.subscriberBytes += s.size()
}

// store sets and stores a subscriber's filters. With none, it is forgotten.
func (l *List) store(s *subscriber, filters []string) {
	l.setFilters(s, filters)
	if len(filters) > 0 {
		l.Journal.State.Put(buffer.Meta, subscriberKey+s.name, []byte(strings.Join(filters, "\x00")))
		return
	}
	l.Journal.State.Delete(buffer.Meta, subscriberKey+s.name)
	l.release(s, func(*Command) bool { return true })
	l.recent.Remove(s.place)
	l.subscriberBytes -= s.size()
	delete(l.subscribers, s.name)
}

// Subscribed hands over the commands that wait for a subscriber's filter, oldest
// first. It remembers the filter for the next start, unless the session does that.
func (l *List) Subscribed(name, filter string, stored bool, deliver func(*kept.Message)) {
	delete(l.known, name)
	if l.subscribers[name] == nil && stored || len(filter) > maxFilterLength {
		return
	}
	s := l.subscriber(name)
	l.recent.MoveToBack(s.place)
	l.release(s, func(c *Command) bool {
		if !topic.Match(filter, c.Topic) {
			return false
		}
		deliver(c.Message)
		if !c.delivered && c.waiting > 1 {
			c.delivered = true
			l.Journal.State.Put(buffer.Meta, c.key(), c.row())
		}
		c.delivered = true
		return true
	})
	if l.awaited != nil && !slices.Contains(s.back, filter) && len(s.back) < maxFilters {
		s.back = append(s.back, strings.Clone(filter))
	}
	switch known := slices.Index(s.filters, filter); {
	case stored && known >= 0:
		l.store(s, slices.Concat(s.filters[:known], s.filters[known+1:]))
	case !stored && known < 0 && len(s.filters) < maxFilters:
		l.store(s, append(s.filters, strings.Clone(filter)))
	}
	for l.subscriberBytes > subscriberRoom {
		l.store(l.recent.Front().Value.(*subscriber), nil)
	}
}

// Hold keeps m for those who are awaited on its topic, and returns nil if there are none.
func (l *List) Hold(m *message.Message, upstream string, delivered bool) *Command {
	if l.awaited == nil || l.commandBytes > commandRoom {
		return nil
	}
	if !delivered {
		l.expectKnown(m.Topic)
	}
	var c *Command
	selects := func(filter string) bool { return topic.Match(filter, m.Topic) }
	matches, _ := l.awaited.Match(m.Topic)
	for _, group := range matches {
		for _, s := range *group {
			listed := c != nil && len(s.commands) > 0 && s.commands[len(s.commands)-1] == c
			if listed || !slices.ContainsFunc(s.filters, selects) || slices.ContainsFunc(s.back, selects) {
				continue
			}
			if c == nil {
				c = &Command{Message: kept.New(m, l.Timers.Stamp()), number: l.lastCommand + 1, upstream: upstream, delivered: delivered}
				l.add(c)
				l.Journal.State.PutNew(buffer.Meta, c.key(), c.row())
			}
			l.assign(c, s)
			l.Journal.State.PutNew(buffer.Meta, c.deliveryKey(s), []byte{})
		}
	}
	return c
}

func (l *List) expectKnown(name string) {
	rest, isCommand := strings.CutPrefix(name, "cmd/")
	device, _, _ := strings.Cut(rest, "/")
	if !isCommand || !l.known[device] {
		return
	}
	delete(l.known, device)
	s := l.subscriber(device)
	if len(s.filters) == 0 {
		l.await(s, []string{"cmd/" + device + "/#"})
		l.store(s, s.filters)
	}
}

func (l *List) add(c *Command) {
	l.lastCommand = c.number
	l.commandBytes += c.Size + overhead
}

func (l *List) assign(c *Command, s *subscriber) {
	s.commands = append(s.commands, c)
	c.waiting++
	l.commandBytes += overhead
}

// release ends the wait of each command of a subscriber that done picks.
func (l *List) release(s *subscriber, done func(*Command) bool) {
	s.commands = slices.DeleteFunc(s.commands, func(c *Command) bool {
		picked := done(c)
		if picked {
			l.Journal.State.Delete(buffer.Meta, c.deliveryKey(s))
			l.commandBytes -= overhead
			c.waiting--
		}
		if c.waiting == 0 {
			l.remove(c)
		}
		return picked
	})
}

func (l *List) remove(c *Command) {
	l.Journal.State.Delete(buffer.Meta, c.key())
	l.commandBytes -= c.Size + overhead
	if !c.delivered && !l.Retains(c.Topic, string(c.Payload)) {
		l.Missed(c.upstream, c.Topic)
	}
}

// stopWaiting forgets the filters that nobody has subscribed to again.
func (l *List) stopWaiting() {
	l.awaited, l.known = nil, nil
	for _, s := range l.subscribers {
		l.release(s, func(*Command) bool { return true })
		back := slices.DeleteFunc(slices.Clone(s.filters), func(filter string) bool { return !slices.Contains(s.back, filter) })
		s.back = nil
		if len(back) < len(s.filters) || len(back) == 0 {
			l.store(s, back)
		}
	}
}
