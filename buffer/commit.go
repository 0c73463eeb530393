package buffer

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/internal/schedule"
)

// MaxWait is the longest that Await lets a Commit take, on a disk that works.
const MaxWait = schedule.MaxWait

// Commit is the fate of a group of Changes. Commits finish in order. A group is
// safe once it is on disk or, if it holds only messages, once the upstream has them.
type Commit struct {
	done chan struct{} // closed once, under memory.mu
	err  error

	// memory.mu guards these.
	upTo      [laneCount]uint64 // its last records
	needsDisk bool
	unacked   int       // its messages at QoS 1 and 2
	awaited   time.Time // since when
}

func newCommit() *Commit { return &Commit{done: make(chan struct{})} }

// Done is closed once the group and all before it are safe, or it has failed.
// Whoever waits for it calls Await or Hurry first.
func (c *Commit) Done() <-chan struct{} { return c.done }

// Err may be called after Done. If it is not nil, nothing in the group may be
// acknowledged; the Store keeps the content, and tries it again.
func (c *Commit) Err() error { return c.err }

// Await says that somebody waits for the latest Commit, and can wait for MaxWait.
// That spares the flash: a prompt upstream may take the messages first, and
// otherwise the Store syncs at once only if it has not done so often.
func (s *Store) Await() {
	defer s.memory.lock().mu.Unlock()
	s.memory.await(false)
}

// Hurry is Await for somebody who cannot go on meanwhile.
func (s *Store) Hurry() {
	defer s.memory.lock().mu.Unlock()
	s.memory.await(true)
}

// commits are the groups that are not yet safe.
type commits struct {
	open   *Commit
	closed fifo.Queue[*Commit]
	taken  int // how many of the first are being written

	// The rest describes the writes that no commit of the disk has taken.
	load                      schedule.Load
	lastBudgeted, lastHurried *Commit // when these finish, those parts of load end
}

func (c *commits) closeGroup() *Commit {
	group := c.open
	c.open = newCommit()
	c.closed.Push(group)
	return group
}

// take gives every group to a commit of the disk, and returns their messages at QoS 1 and 2.
func (c *commits) take() (unacked int) {
	c.closeGroup()
	unacked, c.taken = c.load.Unacked, c.closed.Len()
	c.load, c.lastBudgeted, c.lastHurried = schedule.Load{}, nil, nil
	return unacked
}

// finishFirst finishes the oldest group.
func (c *commits) finishFirst(err error) {
	group := c.closed.Pop()
	group.err = err
	close(group.done)
	if c.taken > 0 {
		c.taken--
		return
	}
	c.load.Unacked, c.load.Awaited = c.load.Unacked-group.unacked, time.Time{}
	if c.closed.Len() > 0 {
		c.load.Awaited = (*c.closed.Front()).awaited
	}
	if group == c.lastBudgeted {
		c.load.Budgeted = false
	}
	if group == c.lastHurried {
		c.load.Hurried = false
	}
}

func (m *memory) await(hurried bool) {
	c, now := &m.commits, time.Now()
	group := c.closeGroup()
	group.awaited, c.load.Awaited = now, schedule.Earlier(c.load.Awaited, now)
	if hurried {
		c.load.Hurried, c.lastHurried = true, group
	} else if !m.upstreamWillTake(group) {
		c.load.Budgeted, c.lastBudgeted = true, group
	}
	if m.failure != nil {
		m.wakeCommitter() // to say so
	}
	m.finishSafe()
	m.reschedule()
}

// hurry asks for a commit of the disk, now.
func (m *memory) hurry() *Commit {
	group := m.commits.open
	group.needsDisk = true
	m.await(true)
	return group
}

// upstreamWillTake reports whether the upstream is likely to make a group safe in time.
func (m *memory) upstreamWillTake(group *Commit) bool {
	for i := range m.lanes {
		if l := &m.lanes[i]; group.upTo[i] > l.Acked && (!m.upstream.prompt[i] || m.clock.Age(l.Oldest) >= MaxWait) {
			return false
		}
	}
	return !group.needsDisk
}

// finishSafe finishes the groups that need no commit of the disk.
func (m *memory) finishSafe() {
	for c := &m.commits; c.closed.Len() > 0 && m.failure == nil; {
		group := *c.closed.Front()
		delivered := !group.needsDisk && group.upTo[Priority] <= m.lanes[Priority].Acked && group.upTo[Normal] <= m.lanes[Normal].Acked
		if !delivered {
			return
		}
		c.finishFirst(nil)
	}
}

// keepOnDisk makes a record's publisher wait for the disk, although an Ack will pass the record.
func (m *memory) keepOnDisk(lane Lane, position uint64) {
	if position > m.lanes[lane].MemoryStart() {
		m.upstream.refused[lane] = append(m.upstream.refused[lane], position)
	}
	for _, group := range m.commits.closed.Items() {
		if group.upTo[lane] >= position {
			group.needsDisk = true
			return
		}
	}
	m.commits.open.needsDisk = true
}
