package ledger

import (
	"cmp"
	"slices"
)

// A group's other members count a sixteenth, so that one device outweighs a whole
// fleet long before it has as much.
const groupDiscount = 16

// weight decides who gives way. Each member of a group answers for a message that
// they all wait for, so their sum may be more than there is.
func (l *Ledger) weight(r Resource, device, group int64) int64 {
	return device*(groupDiscount-1) + min(group, l.Used(r))
}

// heaviest returns the most that one device within a has. Invented names count as one.
func (a *Account) heaviest(r Resource) int64 {
	return max(a.heaviestMember(r).usedAlone(r), a.abandoned(r))
}

// usedAlone is zero for a pool, whose devices each have next to nothing.
func (a *Account) usedAlone(r Resource) int64 {
	if a.isPool() {
		return 0
	}
	return a.used[r]
}

// size returns how many devices a group has. Each has one session at most, and may be in its pool.
func (a *Account) size() int64 { return max(int64(len(a.members)), a.used[Sessions]) }

// abandoned estimates what a group holds under invented names: that which its absent
// members have, beyond the quarter of the whole that a sleeping fleet may need.
func (a *Account) abandoned(r Resource) int64 {
	if !a.isGroup || r.IsCount() || r == QueueMemory || r == QueueDisk {
		return 0
	}
	members := a.size()
	return max(a.lasting(r)*(members-a.used[Connections])/members-a.ledger.Limit(r)/4, 0)
}

// Crowded reports whether invented names are about to use up what a's group may
// have of r, which its other members would then be refused.
func (a *Account) Crowded(r Resource) bool {
	bound := a.ledger.bounds[r].group
	return a.group != nil && a.group.lasting(r) > bound-bound/8 && a.group.abandoned(r) > 0 && a.group.victim(r) == a.group
}

// Leaving notes what a's group has in use, before one of its sessions becomes absent.
func (a *Account) Leaving() {
	if g := a.group; g != nil {
		g.peakInUse = max(g.peakInUse, g.used[SessionMemory]-g.used[Leaked])
	}
}

// Leaking reports whether a's group has too much in sessions that look leaked.
// A fleet that is away for the first time has many too. But it has had them in use all
// at once, or had them when the limits were set, so it may keep that much and a little more.
func (a *Account) Leaking() bool {
	g := a.group
	return g != nil && g.used[Leaked] > a.ledger.bounds[Leaked].group && g.used[SessionMemory] > g.peakInUse+g.peakInUse/32
}

// outweighedBy reports whether victim should give way so that a can have n more.
func (a *Account) outweighedBy(victim *Account, r Resource, n int64) bool {
	l, wanted, top := a.ledger, a.used[r]+n, victim.Group()
	if top == a.Group() {
		heavierMember := !victim.isGroup && victim.used[r] > wanted
		return heavierMember || a.used[Connections] > 0 && victim.abandoned(r) > wanted
	}
	heaviest := top.heaviest(r)
	// Devices lighter than a give way only while a has little.
	modest := wanted <= max(l.Limit(r)/64, 1)
	own := l.weight(r, max(wanted, a.Group().abandoned(r)), a.Group().used[r]) + n
	return l.weight(r, heaviest, top.used[r]) > own && (heaviest > wanted || modest)
}

func (a *Account) heaviestMember(r Resource) *Account {
	if len(a.members) == 0 {
		return a
	}
	return slices.MaxFunc(a.members, func(x, y *Account) int { return cmp.Compare(x.usedAlone(r), y.usedAlone(r)) })
}

// victim returns the member that stands out, or else a itself. Among invented names
// any real device has more than the average, so there it must also have a good part of the whole.
func (a *Account) victim(r Resource) *Account {
	heaviest, others := a.heaviestMember(r), a.size()-1
	most := heaviest.usedAlone(r)
	if others <= 0 || most > max(2*(a.used[r]-most)/others, 1, min(a.abandoned(r), a.used[r]/8)) {
		return heaviest
	}
	return a
}

// victim returns who gives way when r is short: a device, or a whole group if no
// member stands out.
func (l *Ledger) victim(r Resource) *Account {
	var heaviest *Account
	most := int64(-1)
	for _, a := range l.top {
		if w := l.weight(r, a.heaviest(r), a.used[r]); w > most {
			heaviest, most = a, w
		}
	}
	return heaviest.victim(r)
}
