package edge

import (
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/router"
)

// unwrittenRows paces the devices that add or delete stored rows. A commit takes as
// long as it has rows, and all who publish wait for it.
type unwrittenRows struct {
	journal  *journal.Journal
	ledger   *ledger.Ledger
	conns    *connections
	injector *router.Injector

	point   journal.SyncPoint // that frees what they are charged
	waiting []*conn
}

// many is what about 1,500 small rows are charged.
func (u *unwrittenRows) many() int64 { return u.ledger.Share() / 64 }

// holdsUp reports whether a device must wait until its rows are on disk. It must if it has
// many, or has some while all together have so many that more would be refused.
func (u *unwrittenRows) holdsUp(a *ledger.Account) bool {
	used := a.Used(ledger.Unwritten)
	return (used > u.many() || used > 0 && a.Room(ledger.Unwritten) < u.ledger.Share()/16) && !u.journal.Failing()
}

func (u *unwrittenRows) await(c *conn) {
	u.waiting = append(u.waiting, c)
	u.conns.pauseRead(c)
}

// settle asks for a sync when many rows wait, and then frees their charges. Those who waited then try again.
func (u *unwrittenRows) settle() {
	if u.point != 0 && u.journal.Synced(u.point) {
		u.point = 0
		u.ledger.Written()
	}
	if u.point == 0 || u.journal.Failing() {
		u.conns.resumeRead(u.waiting...)
		u.waiting = nil
		u.injector.Resume()
	}
	if u.point == 0 {
		u.point = u.journal.AwaitIf(u.ledger.Used(ledger.Unwritten) > u.many())
	}
}
