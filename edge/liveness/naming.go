package liveness

import (
	"strings"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// naming says what gave a connection its device, from the weakest claim to the strongest.
type naming uint8

const (
	byClientID naming = iota // until its topics say otherwise
	byTopic                  // it has spoken of one device only, so it is that device
	settled                  // by its key, its will, or its speaking of several
)

// identify returns the device that a new connection belongs to, as far as its CONNECT tells.
func (j *Judge) identify(c *Conn, peer edge.Peer, known *rules.Set, at clock.Instant) *device {
	generated := c.anonymous || rules.LooksRandom(peer.ClientID)
	if peer.Will != nil {
		c.will = known.ReadWill(peer.Will.Topic, peer.Will.Payload)
		if c.will == nil && generated && !peer.Proven {
			c.will = rules.GuessWill(peer.Will.Topic)
		}
	}
	own := j.roster.byName[c.name]
	switch will := c.will; {
	case peer.Proven || own != nil && (own.expected || own.beating || own.hub != nil):
		c.naming = settled
	case will != nil && (!will.Tentative || generated || strings.HasPrefix(c.name, will.Device)):
		c.naming, c.anonymous = settled, false
		d := j.roster.namedIn(will.Device, will.Group, "")
		j.dropAlias(own, d, at)
		return d
	case will != nil:
		c.naming = settled
	}
	return j.roster.named(c.name)
}

// mayBeOldName reports whether d can be only a client id that another device once had.
func (d *device) mayBeOldName() bool { return d.conn == nil && !d.beating && !d.expected }

// dropAlias forgets the row that a client id had, now that it is known to be another name of d.
func (j *Judge) dropAlias(alias, d *device, at clock.Instant) {
	if alias != nil && alias != d && alias.enrolled && alias.mayBeOldName() {
		j.forget(alias, at)
	}
}

// subject returns the device that a message speaks of, and the hub that it is
// behind, which is nil if it is the publisher itself.
func (j *Judge) subject(c *Conn, sign rules.Sign, at clock.Instant) (d, hub *device) {
	switch {
	case sign.Relayed:
		return j.roster.namedIn(sign.Device, sign.Group, ""), c.device
	case sign.Device == "", sign.Device == c.device.name && sign.Group == "", c.isNamedInWill(sign.Device) && sign.Parent == "":
		if c.naming == byClientID {
			c.naming = settled
		}
		return c.device, nil
	case sign.Parent != "":
		hub, above := j.subject(c, rules.Sign{Meaning: rules.Online, Device: sign.Parent, Group: sign.Group}, at)
		if above != nil {
			j.noteRelayed(c, hub, above, rules.Data, at)
		}
		return j.roster.namedIn(sign.Device, sign.Group, sign.Parent), hub
	}
	d = j.roster.namedIn(sign.Device, sign.Group, "")
	switch {
	case d == c.device:
	case sign.Device == c.name:
		j.rename(c, d, settled, at)
	case sign.Meaning >= rules.Offline || c.naming == settled:
		return d, c.device
	case c.naming == byClientID && !d.wasRelayedFrom(c):
		d.byTopic = true
		j.rename(c, d, byTopic, at)
	default:
		j.rename(c, j.roster.named(c.hubName()), settled, at)
		return d, c.device
	}
	return d, nil
}

func (c *Conn) isNamedInWill(name string) bool { return c.will != nil && c.will.Device == name }

// isNameless reports whether nothing has yet shown which device a connection is.
func (c *Conn) isNameless() bool {
	return c.naming == byClientID && !c.device.enrolled && !c.onlyListens()
}

// hubName names a client that publishes for others. If it makes up its id, its address lasts longer.
func (c *Conn) hubName() string {
	if c.anonymous || rules.LooksRandom(c.name) {
		return "hub@" + c.remote.Addr().String()
	}
	return c.name
}

func (d *device) wasRelayedFrom(c *Conn) bool {
	return d.relayed() && d.parent != nil && d.parent.source != nil && d.parent.source.address == c.remote.Addr()
}

// rename moves a connection to another device. One that it was wrongly taken
// for is then behind it.
func (j *Judge) rename(c *Conn, to *device, how naming, at clock.Instant) {
	from, was := c.device, c.naming
	c.naming = how
	if from == to {
		return
	}
	j.detach(c, at)
	c.beats, c.woke, c.anonymous = 0, never, c.anonymous && how != settled
	j.attach(c, to, at)
	if was == byTopic && from.conn == nil {
		from.byTopic = false
		j.putBehind(from, to, c, at)
	} else {
		j.dropAlias(from, to, at)
	}
}
