// Package router takes each message to all that it is bound for: the buffer, the
// retained store and the queues of subscribers. It knows nothing of connections.
//
// Its types are for the broker's loop alone.
package router

import (
	"hash/maphash"
	"log/slog"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/edge/session"
)

// Config says which topics cross the bridge. It may be replaced between messages.
type Config struct {
	// GoesUp says whether a topic goes upstream, and in which lane. With none, nothing does.
	GoesUp func(topic string) (buffer.Lane, bool)
	// ComesDown says whether a filter selects any topic that comes from the upstream. With none, none does.
	ComesDown func(filter string) bool
}

// Router is the one path of every message.
type Router struct {
	Config

	Journal  *journal.Journal
	Retained *retained.Store
	Sessions *session.Table
	Timers   *deadline.Schedule
	Log      *slog.Logger
	// SendAtOnce may write a delivery at QoS 0 without a queue, and reports whether it has.
	SendAtOnce func(*session.Session, message.Message, *session.Delivery) bool
	// Congested reports whether the outgoing rate keeps a session from catching up.
	Congested func(*session.Session) bool
	// NotRetained is told that the retained store had no room.
	NotRetained func()

	change buffer.Change // of the message being published
}

// Route is where a topic's messages go. A connection remembers its last one, so a
// heartbeat is not checked, copied or looked up again. With only a Topic, it is local.
type Route struct {
	Topic    string
	Upstream bool
	lane     buffer.Lane
	matches  session.Matches
}

// Memory returns what r keeps alive.
func (r *Route) Memory() int64 { return int64(len(r.Topic)) + r.matches.Memory() }

// Origin says where a message comes from. It is zero for the gateway's own.
type Origin struct {
	Session      *session.Session // the publisher's, or the one whose will it is
	Account      *ledger.Account
	UpstreamOnly bool   // local subscribers have had it
	PacketID     uint16 // if a client waits for an acknowledgement

	command *downlink.Command
	report  buffer.Receipt // if the buffer has it already
}

// Outcome is what became of a message.
type Outcome struct {
	Work      int              // of finding its receivers, even if it then failed
	Congested *session.Session // one such receiver, if there is any
	Unsynced  bool             // it is not safe until the next sync
	Receipt   buffer.Receipt   // set if the upstream can make it safe without the disk

	receivers int
	kept      *kept.Message // the copy that queues hold
}

// RouteOf returns the route of a topic that a client publishes to.
func (r *Router) RouteOf(topic string) Route {
	route := Route{Topic: topic}
	if r.GoesUp != nil {
		route.lane, route.Upstream = r.GoesUp(topic)
	}
	return route
}

// Publish first gathers all that m changes on disk, and only if the store takes that
// does it change anything in memory. m's payload is copied if it is kept.
func (r *Router) Publish(m *message.Message, route *Route, from Origin) (Outcome, error) {
	r.change.Reset()
	p := publication{message: *m, from: from}
	if err := r.planStorage(&p, route); err != nil {
		return Outcome{}, err
	}
	targets, work := r.Sessions.Targets(m, &route.matches, from.Session)
	defer clear(targets)
	if !from.UpstreamOnly && (from.command == nil || !from.command.Quiet) {
		p.targets = targets
	}
	r.planDeliveries(&p)
	result, err := r.submit(&p)
	if err == nil {
		r.deliver(&p, &result)
	}
	result.Work = work
	return result, err
}

// IsCommand reports whether m came from the upstream. After a restart, only its topic can tell.
func (r *Router) IsCommand(m *kept.Message) bool {
	if m.Sender != 0 {
		return m.Sender == senderOf(upstreamOwner.Device)
	}
	return r.comesDown(m.Topic)
}

func (r *Router) comesDown(filter string) bool { return r.ComesDown != nil && r.ComesDown(filter) }

// upstreamOwner is charged for the commands that are retained. Its name is stored.
var upstreamOwner = ledger.Owner{Source: "the upstream"}

var senderSeed = maphash.MakeSeed()

func senderOf(device string) uint32 { return uint32(maphash.String(senderSeed, device)) | 1 }
