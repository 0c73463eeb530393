package monitor

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// unsaved is what has changed since the last commit.
type unsaved struct {
	gateways  map[string]struct{}
	histories map[*device][]*storedVerdict // nil for one that is forgotten
	devices   []*device                    // the keys of histories, in the order in which they changed
}

func (u *unsaved) noteGateway(g *gateway) {
	if u.gateways == nil {
		u.gateways = map[string]struct{}{}
	}
	u.gateways[g.name] = struct{}{}
}

func (u *unsaved) noteDevice(d *device, history []*storedVerdict) {
	if u.histories == nil {
		u.histories = map[*device][]*storedVerdict{}
	}
	if _, noted := u.histories[d]; !noted {
		u.devices = append(u.devices, d)
	}
	u.histories[d] = history
}

// save commits all that has changed, and with it the webhook's calls. It returns
// how many older calls had to make way. It first waits for the history, since a
// report that the state holds is not recorded again.
func (f *fleet) save(calls [][]byte, recorded func() error) (dropped int64, err error) {
	if f.unsaved.gateways == nil && f.unsaved.histories == nil && calls == nil {
		return 0, nil
	}
	err = f.store.commit(func(tx *sql.Tx) error {
		if err := f.saveGateways(tx); err != nil {
			return err
		}
		if err := f.saveDevices(tx); err != nil {
			return err
		}
		dropped, err = queueCalls(tx, calls)
		return cmp.Or(err, recorded())
	})
	f.unsaved = unsaved{}
	return dropped, err
}

func (f *fleet) saveGateways(tx *sql.Tx) (err error) {
	for name := range f.unsaved.gateways {
		if g := f.gateways[name]; g == nil {
			_, err = tx.Exec("DELETE FROM gateways WHERE name = ?", name)
		} else {
			_, err = tx.Exec("REPLACE INTO gateways VALUES (?, ?)", name, marshal(g.gatewayRecord))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// saveDevices keeps the order, as a device may have been forgotten and then come back.
func (f *fleet) saveDevices(tx *sql.Tx) error {
	replace, err := tx.Prepare("REPLACE INTO devices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")
	if err != nil {
		return err
	}
	var encoded []byte
	for _, d := range f.unsaved.devices {
		history, p := f.unsaved.histories[d], d.present
		if history == nil {
			_, err = tx.Exec("DELETE FROM devices WHERE gateway = ? AND name = ?", d.gateway.name, d.name)
		} else {
			encoded = appendHistory(encoded[:0], history)
			_, err = replace.Exec(d.gateway.name, d.name, string(p.state), string(p.cause), p.since, p.decided, p.lastSeen, int64(d.held), encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// load restores the fleet as it was at the last commit.
func (f *fleet) load(now time.Time) error {
	err := f.store.each("SELECT name, record FROM gateways", func(row *sql.Rows) error {
		g := &gateway{devices: map[string]*device{}}
		var record []byte
		if err := row.Scan(&g.name, &record); err != nil {
			return err
		}
		f.gateways[g.name] = g
		return json.Unmarshal(record, &g.gatewayRecord)
	})
	if err != nil {
		return err
	}
	const devices = `SELECT gateway, name, state, cause, since, decided, last_seen, held,
		coalesce(iif(state = 'online', '', CAST(history AS TEXT) ->> '$[#-1].via'), ''),
		coalesce(iif(state = 'online', '', CAST(history AS TEXT) ->> '$[#-1].incident'), '') FROM devices`
	err = f.store.each(devices, func(row *sql.Rows) error {
		var (
			d       device
			p       summary
			gateway string
		)
		if err := row.Scan(&gateway, &d.name, (*string)(&p.state), (*string)(&p.cause), &p.since, &p.decided, &p.lastSeen, &d.held, &p.via, &p.incident); err != nil {
			return err
		}
		d.gateway, d.present = f.gateways[gateway], p.interned()
		if d.gateway == nil {
			return fmt.Errorf("it has a device of %q, and no such gateway", gateway)
		}
		away := isAway(d.gateway.State)
		d.masked = away || d.gateway.Returning
		if d.masked && !away {
			d.gateway.unmaskAt = now
		}
		f.enrol(&d)
		return nil
	})
	for _, r := range f.roamers {
		r.elect()
	}
	f.findClashes() // or their alerts would end until the broker is reached
	return err
}
