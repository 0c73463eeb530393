package ledger

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
)

// Owner is who a cost is charged to.
type Owner struct {
	Source string // what admitted it, as in "identity plc-1" or "listener :1883"
	Device string
	Shared bool // Source can invent names, so its devices are also one group
}

// Append appends o's stored form.
func (o Owner) Append(dst []byte) []byte {
	var shared uint64
	if o.Shared {
		shared = 1
	}
	return field.AppendBytes(field.AppendBytes(field.AppendUvarints(dst, shared), o.Source), o.Device)
}

// ReadOwner undoes Append.
func ReadOwner(value *field.Reader) Owner {
	return Owner{Shared: value.Uvarint() != 0, Source: string(value.Bytes()), Device: string(value.Bytes())}
}

// accountMemory is what an account and its place in the ledger take.
const accountMemory = 352

// Account is what one device holds, or one group. It stays valid while anything
// is charged to it, and otherwise until the round ends.
type Account struct {
	Owner   // a group has no Device
	ledger  *Ledger
	group   *Account
	members []*Account // of a group
	place   int        // among its group's members, or else in the ledger's top list
	used    [resources]int64
	// tolerated is memory past its share that it had when the limits were set.
	tolerated      int64
	peakInUse      int64            // of a group: the most memory that it has had in sessions that were wanted
	debt           [2]time.Duration // loop time, as of round
	round          uint32
	isGroup, noted bool
}

// Used returns what a is charged.
func (a *Account) Used(r Resource) int64 { return a.used[r] }

// Within reports whether a is other, or one of its members.
func (a *Account) Within(other *Account) bool { return a == other || a.group == other }

// Group returns a's group, or a itself if it has none.
func (a *Account) Group() *Account { return cmp.Or(a.group, a) }

// Pool returns the account that answers for many absent members of a's group at once.
// It has a device's share, but never counts as the member that stands out.
func (a *Account) Pool() *Account { return a.ledger.Account(Owner{Source: a.Source, Shared: true}) }

func (a *Account) isPool() bool { return a.Shared && a.Device == "" }

// Add charges n, or frees it if it is negative. It never refuses: ask Check first,
// or leave it to Enforce.
func (a *Account) Add(r Resource, n int64) { a.AddShared(r, n, n) }

// AddShared is for something that others may hold too. a answers for all that it
// keeps alive, while the total counts each byte once.
func (a *Account) AddShared(r Resource, own, total int64) {
	l := a.ledger
	a.add(r, own)
	if a.group != nil {
		a.group.add(r, own)
	}
	l.total.add(r, total)
	l.grown = l.grown || own > 0
	if a.used[Memory] <= accountMemory || a.isHeavy() {
		l.note(a)
	}
}

func (a *Account) add(r Resource, n int64) {
	a.used[r] += n
	if r.isMemory() {
		a.used[Memory] += n
	}
}

func (a *Account) isHeavy() bool { return max(a.used[Memory], a.used[Unwritten]) > a.ledger.Share()/4 }

// AddUnwritten charges for rows that were added or deleted, until Ledger.Written.
func (a *Account) AddUnwritten(rows, bytes int) {
	const overhead = 160
	if a.used[Unwritten] == 0 {
		a.ledger.unwritten = append(a.ledger.unwritten, a)
	}
	a.Add(Unwritten, int64(rows*overhead+bytes))
}

// Room returns how much more a may have of r with nobody giving way.
func (a *Account) Room(r Resource) int64 {
	l := a.ledger
	all, group := l.Limit(r)-l.Used(r), a.bound(r)
	if a.group != nil {
		group = l.bounds[r].group - a.group.lasting(r)
	}
	// A device can pass its bound of these unasked, by replies that it does not read or by
	// rows that are deleted. Its share of memory bounds that, so others need not wait for it.
	if (r == Output || r == Unwritten) && min(all, group) < a.bound(r) {
		for _, other := range l.noted {
			over := max(other.used[r]-other.bound(r), 0)
			all += over
			if other.group == a.group {
				group += over
			}
		}
	}
	return min(a.bound(r)-a.used[r], all, group)
}

// bound returns the most that a may have of r. A member leaves its group an eighth of the bytes.
func (a *Account) bound(r Resource) int64 {
	limit := a.ledger.bounds[r]
	if a.group == nil || r.IsCount() {
		return limit.device
	}
	return min(limit.device, limit.group-limit.group/8)
}

// Inherit lets a keep what was tolerated of a session that comes to it from another account.
func (a *Account) Inherit(from *Account) { a.tolerated = max(a.tolerated, from.tolerated) }

// Check says why a may not have n more of r, if it may not. It allows what is not
// free if somebody heavier will give way at the next Enforce.
func (a *Account) Check(r Resource, n int64) error {
	blamed, short := a.Shortage(r, n)
	if blamed == nil {
		return nil
	}
	a.ledger.OnLimited(blamed, short)
	return short
}

// Shortage is Check for a caller that may have another way, so nobody is told. It
// returns the account that has too much, if any does, and of what.
func (a *Account) Shortage(r Resource, n int64) (*Account, Resource) {
	blamed := a.overdrawnBy(r, n)
	switch {
	case blamed != nil:
		return blamed, r
	case r.isMemory():
		return a.overdrawnBy(Memory, n), Memory
	case (r == SessionDisk || r == RetainedDisk) && a.used[Unwritten] > 0 && a.Room(Unwritten) <= 0:
		return a, Unwritten
	}
	return nil, r
}

func (a *Account) overdrawnBy(r Resource, n int64) *Account {
	l, limit := a.ledger, a.ledger.bounds[r]
	limit.device = a.bound(r)
	if r == Memory {
		limit.device += a.tolerated - limit.device/16 // its queues always have some
	}
	switch {
	case a.lasting(r)+n > limit.device:
		return a
	case a.group != nil && a.group.lasting(r)+n > limit.group:
		return a.standingFor(a.group.victim(r))
	case l.Used(r)+n > l.Limit(r)+l.tolerated[r] && (r != Memory || a.used[QueueMemory] < n):
		if heaviest := l.victim(r); !a.outweighedBy(heaviest, r, n) {
			return a.standingFor(heaviest)
		}
	}
	return nil
}

// standingFor names a's group in its place, if the group as a whole is too heavy.
func (a *Account) standingFor(heaviest *Account) *Account {
	if a.group != nil && heaviest == a.group {
		return a.group
	}
	return a
}

// lasting leaves out queues, which give way by themselves.
func (a *Account) lasting(r Resource) int64 {
	if r == Memory {
		return a.used[r] - a.used[QueueMemory]
	}
	return a.used[r]
}

// In each round of the loop, a device has this much time, and a group four times
// as much. What it takes beyond that, it makes up by sitting out later rounds.
const (
	Slice      = 2 * time.Millisecond
	groupSlice = 4 * Slice
)

// Work is a use of the loop. Each has its own time, so that neither starves the other.
type Work uint8

// The kinds of work.
const (
	Reading Work = iota
	Writing
)

// debtOf first takes a slice off for each round that has passed.
func (a *Account) debtOf(w Work, slice time.Duration) *time.Duration {
	if passed := a.ledger.total.round - a.round; passed > 0 {
		repaid := slice * time.Duration(passed)
		a.debt, a.round = [2]time.Duration{max(a.debt[0]-repaid, 0), max(a.debt[1]-repaid, 0)}, a.ledger.total.round
	}
	return &a.debt[w]
}

// Spend charges the loop's time.
func (a *Account) Spend(w Work, d time.Duration) {
	*a.debtOf(w, Slice) += d
	if a.group != nil {
		*a.group.debtOf(w, groupSlice) += d
	}
}

// MayRun reports whether a has time left in this round. Within a group, work that
// is likely to be light goes first.
func (a *Account) MayRun(w Work, light bool) bool {
	allowed := groupSlice
	if light {
		allowed *= 2
	}
	return *a.debtOf(w, Slice) < Slice && (a.group == nil || *a.group.debtOf(w, groupSlice) < allowed)
}
