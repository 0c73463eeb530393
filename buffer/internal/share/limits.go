package share

import (
	"maps"
	"math"
)

// What has been acknowledged cannot be thinned, so a heavy sender is refused
// before the backlog is full. Like a port of a switch, it may hold some times
// the room that is still free: alone, a device gets 8/9 and a group 32/33. Many
// equal senders still fill nearly all, and the quiet always find room.
const deviceFactor, groupFactor = 8, 32

// Quiet returns the part of the room below which a sender is never refused for its weight.
func Quiet(room int64) int64 { return room / 256 }

// Lone returns the part of the room that a device may fill if nobody else wants any.
func Lone(room int64) int64 { return room / (deviceFactor + 1) * deviceFactor }

// Limits says how many more bytes the heavy senders may add that cannot be
// thinned. A group is listed with no device. The zero Limits allows anything.
type Limits map[Sender]*Limit

// Limit is one sender's or group's.
type Limit struct {
	Of      Sender
	Left    int64
	Pending int64 // taken since, and counted before compression
}

var unlimited = Limit{Left: math.MaxInt64}

// Tightest returns the sender's limit, or its group's if that leaves less.
func (l Limits) Tightest(sender Sender) Limit {
	tightest := unlimited
	for _, limit := range [...]*Limit{l[sender], l[sender.owner()]} {
		if limit != nil && limit.Left-limit.Pending < tightest.Left-tightest.Pending {
			tightest = *limit
		}
	}
	return tightest
}

// Take counts bytes that a sender has added, or given back.
func (l Limits) Take(sender Sender, bytes int64) {
	if limit := l[sender]; limit != nil {
		limit.Pending += bytes
	}
	if limit := l[sender.owner()]; limit != nil && sender != sender.owner() {
		limit.Pending += bytes
	}
}

// Limits works them out, given what else each sender holds, and the backlog's room and free part.
func (l *Ledger) Limits(aside map[Sender]int64, room, free int64) Limits {
	devices, owners := map[Sender]size{}, map[Sender]size{}
	add := func(sender Sender, more size) {
		devices[sender], owners[sender.owner()] = devices[sender].plus(more), owners[sender.owner()].plus(more)
	}
	for sender, u := range l.senders {
		if u.total == 0 && u.qos0 == 0 {
			delete(l.senders, sender)
		} else {
			add(sender, u.size)
		}
	}
	for sender, bytes := range aside {
		add(sender, size{total: bytes})
	}
	limits := Limits{}
	limits.add(devices, deviceFactor, room, free, func(s Sender) bool { return s.Device != "" })
	limits.add(owners, groupFactor, room, free, func(s Sender) bool { return s.Group != "" })
	return limits
}

func (s size) plus(more size) size { return size{s.total + more.total, s.qos0 + more.qos0} }

// add sets the limits of those among some rivals that are heavy and wanted.
func (l Limits) add(rivals map[Sender]size, factor, room, free int64, wanted func(Sender) bool) {
	quiet := Quiet(room)
	maps.DeleteFunc(rivals, func(_ Sender, s size) bool { return s.total <= quiet/2 })
	for sender, own := range rivals {
		if !wanted(sender) {
			continue
		}
		// Its own QoS 0 would give way to it, and so would that of rivals, down to half its weight.
		firm, available := own.total-own.qos0, free
		for _, rival := range rivals {
			available += min(rival.qos0, max(0, rival.total-firm/2))
		}
		l[sender] = &Limit{Of: sender, Left: max((factor*available-firm)/(factor+1), quiet-firm)}
	}
}
