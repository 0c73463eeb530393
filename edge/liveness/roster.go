package liveness

import (
	"hash/fnv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A client with no heartbeats is watched once it has stayed this long.
	probation = 5 * time.Second
	// One that only listens is more likely a person with a tool.
	longProbation = 10 * time.Minute
	// So many names that are not in the roster are kept this long, to see a loop.
	mostUnenrolled, unenrolledKept = 256, 15 * time.Second
	// A client that left without ever sending a heartbeat was probably a tool.
	toolRemembered = time.Hour
	// One that sent too few to show a period may send one a day.
	oneOffRemembered = 50 * time.Hour
	// Devices that start with the gateway are not reported missing first.
	firstAppearance = 5 * time.Second
	// A name is copied into every report on it, so a longer one counts for more.
	usualName = 24
	// The warning about a full roster outlasts the last refusal by this.
	refusalRemembered = 10 * time.Minute
)

// roster holds every name that is enrolled or connected.
type roster struct {
	*agenda
	config *Config

	byName   map[string]*device
	all      []*device          // in order of arrival, so that a sweep is repeatable
	shared   map[string]*string // the keys and users that have admitted devices of other names
	enrolled int
	refused  clock.Instant // when there last was no room
	bounded  *source       // the host or hub that was then refused, if it had used its share
	heaviest *source       // the host or hub with more than half of the room, if there is one
}

func (r *roster) classify(d *device) {
	// A name that cannot be a level of a topic has nowhere to put its verdict.
	d.expected, d.ignored = false, glob.MatchAny(r.config.Ignore, d.name) || topic.CheckLevel(d.name) != nil
	period := r.config.periodOf(d.name)
	d.away = period.Away
	d.habit.Fix(period.Every)
}

func (r *roster) named(name string) *device {
	d := r.byName[name]
	if d == nil {
		// The name may be part of a topic or a packet, which it must not keep alive.
		d = newDevice(strings.Clone(name))
		r.classify(d)
		r.byName[d.name], r.all = d, append(r.all, d)
	}
	return d
}

// noteShared returns the roster's one copy of the name of a key or user, or nil for no name.
func (r *roster) noteShared(credential string) *string {
	if credential != "" && r.shared[credential] == nil {
		r.shared[credential] = new(credential)
	}
	return r.shared[credential]
}

// usersOf returns the device that a key or user names, and those that share it.
// Alarms on the latter stand: a fleet's old key is withdrawn after it has moved to another.
func (r *roster) usersOf(credential string) (users []*device) {
	if d := r.byName[credential]; d != nil && d.credential == nil {
		users = append(users, d)
	}
	if shared := r.shared[credential]; shared != nil {
		for _, d := range r.all {
			if d.credential == shared && !d.relayed() && !d.status.Gone() {
				users = append(users, d)
			}
		}
	}
	return users
}

// holdersOf returns the devices that last connected with a certificate. Where it is shared, alarms stand.
func (r *roster) holdersOf(certificate edge.Fingerprint) (holders []*device) {
	for _, d := range r.all {
		if d.certificate == certificate && !d.relayed() && (d.credential == nil || !d.status.Gone()) {
			holders = append(holders, d)
		}
	}
	return holders
}

// hasRoomFor reports whether a device can be enrolled. One host or hub may fill
// the roster, but the next sweep makes it give way to the others.
func (r *roster) hasRoomFor(from *source) bool {
	spare := r.config.MaxDevices/20 + 1
	if from != nil && r.hasUsedItsShare(from) {
		return false
	}
	return r.enrolled < r.config.MaxDevices ||
		r.heaviest != nil && from != r.heaviest && r.enrolled < r.config.MaxDevices+spare && (from == nil || from.rows < spare)
}

// hasUsedItsShare reports whether a host or hub has too many devices that are not
// connected. Those cost memory that the broker's limits on connections do not bound.
func (r *roster) hasUsedItsShare(s *source) bool {
	return s.absentBytes > max(r.config.MaxDevices, DefaultMaxDevices)/2*usualName
}

// refuse notes, for the warning, that there was no room for a device.
func (r *roster) refuse(from *source, at clock.Instant) {
	r.refused, r.bounded = at, nil
	if from != nil && r.hasUsedItsShare(from) {
		r.bounded = from
	}
}

func (s *source) countRow(d *device) {
	s.rows++
	if d.conn == nil {
		s.absentBytes += max(len(d.name), usualName)
	}
}

// enrol puts a device in the roster, if it belongs there and there is room.
func (r *roster) enrol(d *device, now clock.Instant) bool {
	r.wakeBy(now.Add(soon))
	if d.ignored {
		return false
	}
	if !d.expected && !r.hasRoomFor(d.source) {
		r.refuse(d.source, now)
		return false
	}
	d.enrolled, d.listed = true, now
	r.enrolled++
	if s := d.source; s != nil {
		s.countRow(d)
	}
	return true
}

// namedIn returns the device that a topic names. The first to use a name keeps
// it, and one in another group has the group put before it.
func (r *roster) namedIn(name, group, parent string) *device {
	if group == "" {
		return r.named(name)
	}
	hash := fnv.New32a()
	hash.Write([]byte(group))
	hash.Write([]byte(parent))
	scope := hash.Sum32() | 1
	d := r.byName[name]
	if d != nil && d.scope == scope {
		return d
	}
	long := topic.EscapeLevel(strings.TrimSuffix(group+":"+parent, ":")) + ":" + name
	if d != nil && d.scope != 0 || r.byName[long] != nil {
		name = long
	}
	d = r.named(name)
	d.scope = scope
	return d
}

// takesName reports whether a message may add the names that it holds. A client
// can invent them far faster than a sweep would drop them.
func (r *roster) takesName(c *Conn, sign rules.Sign, at clock.Instant) bool {
	const longestInTopic = 256
	from := c.device.source
	if hub := c.device.hub; hub != nil {
		from = &hub.source
	}
	switch {
	case sign.Device == "" || sign.Device == c.device.name && sign.Parent == "" && !sign.Relayed && sign.Group == "":
		return true
	case r.hasRoomFor(from):
		return r.byName[sign.Device] != nil ||
			len(sign.Device)+len(sign.Parent)+len(sign.Group) <= longestInTopic && !glob.MatchAny(r.config.Ignore, sign.Device) && topic.CheckLevel(sign.Device) == nil
	case r.byName[sign.Device] != nil && (sign.Group == "" || len(r.all) < 2*r.config.MaxDevices):
		return sign.Parent == "" || r.byName[sign.Parent] != nil || c.isNamedInWill(sign.Parent)
	}
	r.refuse(from, at)
	return false
}
