package buffer

import (
	"maps"
	"time"
)

// setLimits works them out without memory's lock, since there may be thousands of senders.
func (c *committer) setLimits() {
	m := c.memory.lock()
	q, used, aside := m.quota, m.logBytes(), maps.Clone(m.aside.bySender)
	m.mu.Unlock()
	limits := c.writer.Limits(q, used, aside)
	m.locked(func() { m.limits = limits })
}

// makeRoom deletes what is acknowledged from a database whose disk is full.
// Each step that works makes the next likelier to; the retry will tell.
func (c *committer) makeRoom() {
	var worthwhile bool
	c.memory.locked(func() { worthwhile = c.memory.lanes.untrimmed() })
	c.files.LimitDamaged(0)
	if worthwhile || c.files.DB == nil {
		c.files.DropBallast()
	}
	if c.files.DB == nil {
		return
	}
	if worthwhile {
		_ = c.files.DB.Checkpoint()
		_ = c.writeLedger(true)
	}
	_ = c.files.DB.Checkpoint()
}

// measure looks for deleted files, and fits the quota to the filesystem.
func (c *committer) measure() {
	c.measured = time.Now()
	var unused int64
	m, db := c.memory, c.files.DB
	if db != nil && (db.Deleted() || c.files.TailUsed && c.files.Tail != nil && c.files.Tail.Deleted()) {
		m.locked(func() { // that commit deals with it
			m.ledgerStale = true
			m.hurry()
		})
	} else if db != nil {
		_ = c.files.Lock()       // in case only that was deleted; tried again at the next look
		_, unused, _ = db.Size() // a commit will meet the same error
	}
	space, err := c.files.Space()
	if err != nil {
		return
	}
	m.lock()
	room := m.quota.Room
	m.quota.Fit(m.logBytes()+unused, space.Available, space.Total)
	m.health.inRAM = space.InRAM
	q, writing, running := m.quota, db != nil && m.failure == nil, m.running
	m.mu.Unlock()
	if q.Room != room {
		c.setLimits()
	}
	if writing && c.files.BallastBytes != q.Ballast && space.Available > q.Ballast {
		c.files.HoldBallast(q.Ballast)
	}
	if t := c.files.Tail; writing && running && (t == nil || t.Size != q.Tail) && space.Available > q.Ballast+4*q.Tail {
		c.files.OpenTail(q.Tail)
	}
}

// measureEvery is the least time between two looks at the filesystem.
const measureEvery = time.Second
