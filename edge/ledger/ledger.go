// Package ledger charges all that clients make the broker hold or do to their
// devices, and says who gives way when something runs short.
//
// A device may use what nobody else wants, up to its share. When all of a resource
// is taken, a lighter device still gets some, and the heaviest then loses as much.
package ledger

import (
	"cmp"
	"slices"
)

// Ledger is for one goroutine.
type Ledger struct {
	// OnLimited is told who was refused something, or had to give some up.
	OnLimited func(*Account, Resource)

	bounds    [resources]bound
	total     Account
	tolerated [resources]int64 // past each limit, when the limits were set
	accounts  map[Owner]*Account
	top       []*Account // groups, and devices that are in none
	noted     []*Account // that may be empty, or heavy
	unwritten []*Account
	grown     bool
}

// New returns a ledger in which nothing fits until SetLimits.
func New(onLimited func(*Account, Resource)) *Ledger {
	return &Ledger{OnLimited: onLimited, accounts: map[Owner]*Account{}}
}

// SetLimits takes nothing away, since it may have been acknowledged.
func (l *Ledger) SetLimits(c Limits) {
	if bounds := c.bounds(); bounds != l.bounds {
		l.bounds = bounds
		l.Tolerate()
	}
}

// Tolerate lets what is now past a limit stay until its owner frees it.
func (l *Ledger) Tolerate() {
	for r := range resources {
		l.tolerated[r] = l.excess(r, l.Used(r), l.Limit(r))
	}
	for _, a := range l.accounts {
		a.tolerated = l.excess(Memory, a.used[Memory], l.bounds[Memory].device)
		a.peakInUse = max(a.peakInUse, a.used[SessionMemory])
	}
}

// excess leaves room for the connection that will drain a queue, and for messages
// that pass meanwhile. Without that, each of them would cost what is kept a part.
func (l *Ledger) excess(r Resource, used, limit int64) int64 {
	if used > limit && !r.IsCount() {
		used += max(l.Share()/8, used/32)
	}
	return max(used-limit, 0)
}

// Used returns what all are charged.
func (l *Ledger) Used(r Resource) int64 { return l.total.used[r] }

// Limit returns the most that all may have. On disk, queues have what the rest leave.
func (l *Ledger) Limit(r Resource) int64 {
	limit := l.bounds[r].all
	if r == QueueDisk {
		limit = max(limit-l.Used(SessionDisk)-l.Used(RetainedDisk), limit/4)
	}
	return limit
}

// Share returns the most memory that one device may have.
func (l *Ledger) Share() int64 { return l.bounds[Memory].device }

// Account returns a device's account, which it opens if need be.
func (l *Ledger) Account(o Owner) *Account {
	if a := l.accounts[o]; a != nil {
		return a
	}
	a := &Account{Owner: o}
	if o.Shared {
		key := Owner{Source: o.Source}
		if l.accounts[key] == nil {
			l.open(&Account{Owner: key, isGroup: true})
		}
		a.group = l.accounts[key]
	}
	l.open(a)
	a.Add(Memory, accountMemory)
	return a
}

// Devices yields the account of each device.
func (l *Ledger) Devices(yield func(*Account) bool) {
	for _, a := range l.accounts {
		if !a.isGroup && !yield(a) {
			return
		}
	}
}

func (l *Ledger) listOf(a *Account) *[]*Account {
	if a.group != nil {
		return &a.group.members
	}
	return &l.top
}

func (l *Ledger) open(a *Account) {
	peers := l.listOf(a)
	a.ledger, a.place, a.round = l, len(*peers), l.total.round
	*peers, l.accounts[a.Owner] = append(*peers, a), a
}

func (l *Ledger) close(a *Account) {
	peers := l.listOf(a)
	last := len(*peers) - 1
	(*peers)[a.place] = (*peers)[last]
	(*peers)[a.place].place = a.place
	*peers = slices.Delete(*peers, last, last+1)
	delete(l.accounts, a.Owner)
	if a.group != nil && last == 0 {
		l.close(a.group)
	}
}

func (l *Ledger) note(a *Account) {
	if !a.noted {
		a.noted, l.noted = true, append(l.noted, a)
	}
}

// EndRound closes the accounts that hold nothing, and gives all a new slice of time.
func (l *Ledger) EndRound() {
	l.total.round++
	l.noted = slices.DeleteFunc(l.noted, func(a *Account) bool {
		if a.used == [resources]int64{Memory: accountMemory} {
			a.Add(Memory, -accountMemory)
			l.close(a)
		}
		a.noted = a.isHeavy()
		return !a.noted
	})
}

// Written notes that the rows so far are on disk.
func (l *Ledger) Written() {
	for _, a := range l.unwritten {
		a.Add(Unwritten, -a.used[Unwritten])
	}
	l.unwritten = nil
}

// Reclaim frees about that much of what an account holds of a resource, which is
// never Memory itself, but one of its parts.
type Reclaim func(victim *Account, r Resource, amount int64)

// HasGrown reports whether anything was charged since the last Enforce.
func (l *Ledger) HasGrown() bool { return l.grown }

// Enforce takes back whatever is past a limit, from the heaviest first.
func (l *Ledger) Enforce(reclaim Reclaim) {
	l.grown = false
	for i := 0; i < len(l.noted); i++ {
		a, share := l.noted[i], l.Share()
		a.tolerated = min(a.tolerated, max(a.used[Memory]-share+share/8, 0))
		for freed := true; freed && a.used[Memory] > share+a.tolerated; {
			freed = l.take(a, Memory, a.used[Memory]-share-a.tolerated+share/64, reclaim)
		}
	}
	for _, r := range [...]Resource{Connections, Sessions, RetainedTopics, RetainedMemory, QueueMemory, Memory, SessionDisk, RetainedDisk, QueueDisk} {
		if l.tolerated[r] > 0 {
			l.tolerated[r] = min(l.tolerated[r], l.excess(r, l.Used(r), l.Limit(r)))
		}
		if limit := l.Limit(r) + l.tolerated[r]; l.Used(r) > limit {
			l.reduce(r, limit, reclaim)
		}
	}
}

func (l *Ledger) reduce(r Resource, limit int64, reclaim Reclaim) {
	if !r.IsCount() {
		limit -= limit / 64 // finding the victim looks at every account, so it is done seldom
	}
	for freed := true; freed && l.Used(r) > limit; {
		victim := l.victim(r)
		freed = l.take(victim, r, min(l.Used(r)-limit, victim.used[r]/8+1), reclaim)
	}
}

// take reports whether the victim had anything to give. Of Memory, it gives what it has most of.
func (l *Ledger) take(victim *Account, r Resource, amount int64, reclaim Reclaim) bool {
	parts := []Resource{r}
	if r == Memory {
		parts = []Resource{QueueMemory, SessionMemory, RetainedMemory, ConnectionMemory}
		mostFirst := func(x, y Resource) int { return cmp.Compare(victim.used[y], victim.used[x]) }
		// A queue is the least loss, so it goes first, unless it is small or invented names hold the rest.
		switch {
		case victim.abandoned(Memory) > 0:
			parts = []Resource{SessionMemory, RetainedMemory, ConnectionMemory, QueueMemory}
			slices.SortStableFunc(parts[:3], mostFirst)
		case victim.used[QueueMemory] < victim.used[Memory]/32:
			slices.SortStableFunc(parts, mostFirst)
		}
	}
	for _, part := range parts {
		before := victim.used[r]
		if victim.used[part] > 0 {
			reclaim(victim, part, amount)
		}
		if victim.used[r] < before {
			l.OnLimited(victim, r)
			return true
		}
	}
	return false
}
