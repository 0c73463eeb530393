// Package journal keeps the broker's writes in order, and knows which are safe:
// on disk or, for a message that is bound nowhere else, upstream.
package journal

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// SyncPoint numbers the requests for a sync. It covers every write made before
// it was sealed. Zero covers nothing, so it is always reached.
type SyncPoint uint64

// While the disk fails, this is how often the broker asks whether it still does.
const retryInterval = 100 * time.Millisecond

// RowsPerCommit is about as many as one device should add to a commit, for which all who publish wait.
const RowsPerCommit = 1500

// Journal is for one goroutine, except for Watch.
type Journal struct {
	// State gathers the writes that cannot be refused, such as the removal of a
	// delivered message. They go to the store before any later message.
	State buffer.Change

	store           *buffer.Store
	open            SyncPoint
	wanted          bool      // someone waits for the open point
	urgent          bool      // and is held up meanwhile
	all             Pace      // of all clients together
	settled, synced SyncPoint // the last that finished, and the last that succeeded
	hurried         SyncPoint // the last that was urgent
	sealed          fifo.Queue[sealedPoint]
	busy            *buffer.Commit // the store takes no more until this is done
	failing         bool
	retryAt         clock.Instant

	// Polling is set while the loop will soon look by itself, so that Watch need not wake it.
	Polling atomic.Bool

	acked   atomic.Bool // the upstream has taken messages while the disk fails
	watched chan *buffer.Commit
	last    *buffer.Commit // the last one sent there
}

type sealedPoint struct {
	point  SyncPoint
	commit *buffer.Commit
}

// New returns a journal with nothing to write.
func New(store *buffer.Store) *Journal {
	return &Journal{store: store, open: 1, watched: make(chan *buffer.Commit, 1)}
}

// Open returns the point that will cover what is written now.
func (j *Journal) Open() SyncPoint { return j.open }

// Synced reports whether all that p covers is safe.
func (j *Journal) Synced(p SyncPoint) bool { return p <= j.synced }

// Settled reports whether p's sync has finished, well or badly.
func (j *Journal) Settled(p SyncPoint) bool { return p <= j.settled }

// Safe reports whether what p covers may be acknowledged, or else why it never may.
// If all that matters is one message for the upstream, receipt names it.
func (j *Journal) Safe(p SyncPoint, receipt buffer.Receipt) (bool, error) {
	switch {
	case j.Synced(p):
		return true, nil
	case j.failing && receipt != buffer.Receipt{}:
		return j.store.Delivered(receipt)
	case j.Settled(p):
		return false, buffer.ErrUnavailable
	}
	return false, nil
}

// Syncing reports whether a sync is under way.
func (j *Journal) Syncing() bool { return j.sealed.Len() > 0 }

// Hurrying reports whether a client is held up by a sync that is under way.
func (j *Journal) Hurrying() bool { return j.settled < j.hurried || j.busy != nil }

// Pending reports whether Seal has anything to hand over.
func (j *Journal) Pending() bool { return j.wanted || !j.State.Empty() }

// Busy reports whether the store takes no messages until a commit is done.
func (j *Journal) Busy() bool { return j.busy != nil }

// Failing reports whether the last sync failed.
func (j *Journal) Failing() bool { return j.failing }

// RetryAt returns when Seal must next be called, if the disk is failing.
func (j *Journal) RetryAt(now clock.Instant) (clock.Instant, bool) {
	return j.retryAt, j.failing && j.retryAt > now
}

// AwaitIf asks for a sync of everything written so far, at the next Seal. If it
// is not needed, it returns the point that is always reached.
func (j *Journal) AwaitIf(needed bool) SyncPoint {
	if !needed {
		return 0
	}
	j.wanted, j.urgent = true, true
	return j.open
}

// AwaitPublish is AwaitIf for the acknowledgement of a publish, from a client
// that has so many others unanswered. It may wait to share a commit, unless that
// would hold the client up.
func (j *Journal) AwaitPublish(needed bool, pace *Pace, unanswered int, now clock.Instant) SyncPoint {
	held := pace.held(now, unanswered)
	if !needed {
		return 0
	}
	inTurn := j.all.heldInTurn(now, j.wanted || j.Syncing())
	j.wanted, j.urgent = true, j.urgent || held || inTurn
	return j.open
}

// Submit hands over one message's change. On an error, none of it is applied.
func (j *Journal) Submit(change *buffer.Change) error {
	if !j.State.Empty() {
		if _, err := j.submit(&j.State); err != nil {
			return err
		}
	}
	_, err := j.submit(change)
	return err
}

func (j *Journal) submit(change *buffer.Change) (*buffer.Commit, error) {
	if j.busy != nil {
		return nil, buffer.ErrBusy
	}
	commit, err := j.store.Submit(change)
	if errors.Is(err, buffer.ErrBusy) {
		j.busy = commit
	} else if err == nil && change == &j.State {
		change.Reset()
	}
	return commit, err
}

// Seal hands over the round's state, and starts the sync that is wanted.
func (j *Journal) Seal(now clock.Instant) {
	if j.failing && now >= j.retryAt {
		j.wanted, j.urgent, j.retryAt = true, true, now.Add(retryInterval)
	}
	if j.Pending() {
		commit, err := j.submit(&j.State)
		switch {
		case err == nil && j.wanted:
			j.close(commit)
		case err != nil && j.busy == nil && !j.failing:
			j.failing, j.retryAt = true, now.Add(retryInterval)
		}
	}
	if next := j.oldestCommit(); next != nil && next != j.last {
		select {
		case <-j.watched: // it was not taken before it finished
		default:
		}
		j.watched <- next
		j.last = next
	}
}

func (j *Journal) close(commit *buffer.Commit) {
	if items := j.sealed.Items(); len(items) > 0 && items[len(items)-1].commit == commit {
		items[len(items)-1].point = j.open
	} else {
		j.sealed.Push(sealedPoint{j.open, commit})
	}
	j.open++
	if j.urgent {
		j.hurried = j.open - 1
		j.store.Hurry()
	} else {
		j.store.Await()
	}
	j.wanted, j.urgent = false, false
}

func (j *Journal) oldestCommit() *buffer.Commit {
	if j.sealed.Len() > 0 {
		return j.sealed.Front().commit
	}
	return j.busy
}

// Watch wakes the loop when a commit that it waits for is done.
func (j *Journal) Watch(stop <-chan struct{}, wake func()) {
	var done <-chan struct{}
	for {
		select {
		case <-stop:
			return
		case commit := <-j.watched:
			done = commit.Done()
			continue
		case <-done:
			done = nil
		case <-j.store.Acked():
			j.acked.Store(true)
		}
		if !j.Polling.Load() {
			wake()
		}
	}
}

// Advance notes the commits that have finished, and reports whether Safe may have new
// answers. A failed commit's content is retried, so a later success covers it too.
func (j *Journal) Advance(now clock.Instant) (moved bool) {
	for j.sealed.Len() > 0 && finished(j.sealed.Front().commit) {
		done := j.sealed.Pop()
		j.settled, j.failing, j.retryAt, moved = done.point, done.commit.Err() != nil, now.Add(retryInterval), true
		if !j.failing {
			j.synced = done.point
		}
	}
	if j.busy != nil && finished(j.busy) {
		j.busy, moved = nil, true
	}
	acked := j.acked.Swap(false)
	moved = moved || acked
	if moved {
		j.all.Answered(now)
		j.last = nil
	}
	return moved
}

func finished(commit *buffer.Commit) bool {
	select {
	case <-commit.Done():
		return true
	default:
		return false
	}
}

// Load offers each row of a table in key order. It removes those that use turns
// down, and returns how many they were.
func (j *Journal) Load(table buffer.Table, use func(key string, value *field.Reader) bool) (removed int, err error) {
	err = j.store.Scan(table, func(key string, value []byte) error {
		if !use(key, &field.Reader{Rest: value}) {
			removed++
			j.State.Delete(table, key)
		}
		return nil
	})
	return removed, err
}
