package edge

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/packet"
	"github.com/pulsegate/pulsegate/edge/wire"
)

const (
	maxAliases  = 32 // on one connection, in each direction
	aliasMemory = 64
	// A publisher must not be able to fill the memory of subscribers with long topics.
	longestAliased = 256
)

// aliases are one connection's topic aliases.
type aliases struct {
	incoming map[uint16]string
	outgoing map[string]uint16
	allowed  int // by the client, for outgoing
	memory   int64
}

// resolve gives p the topic of its alias, or sets the alias if p has both.
func (a *aliases) resolve(p *wire.Publish) error {
	known := a.incoming[p.Alias]
	switch {
	case p.Alias > maxAliases:
		return packets.ErrTopicAliasInvalid
	case p.Topic == "" && known == "":
		return wire.Violation("a topic alias was never set")
	case p.Topic == "":
		p.Topic = known
		return nil
	case a.incoming == nil:
		a.incoming = map[uint16]string{}
	}
	if known == "" {
		a.memory += aliasMemory
	}
	a.memory += int64(len(p.Topic) - len(known))
	a.incoming[p.Alias] = strings.Clone(p.Topic)
	return nil
}

// encode uses an alias if it can. They go to the first topics that are sent.
func (a *aliases) encode(out *output, p wire.Publish, limit int) (fits bool) {
	alias, known := a.outgoing[p.Topic]
	switch {
	case known:
		p.Topic, p.Alias = "", alias
	case len(a.outgoing) < a.allowed && len(p.Topic) <= longestAliased:
		p.Alias = uint16(len(a.outgoing) + 1)
	default:
		return false
	}
	out.bytes, fits = packet.AppendPublish(out.bytes, wire.V5, &p, limit)
	if fits && !known {
		if a.outgoing == nil {
			a.outgoing = map[string]uint16{}
		}
		a.outgoing[strings.Clone(p.Topic)] = p.Alias
		a.memory += int64(len(p.Topic) + aliasMemory)
	}
	return fits
}
