package edge

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// epoch numbers the broker's requests for a sync. An epoch covers every write
// made before it was sealed. Zero covers nothing, so it is always reached.
type epoch uint64

// While the disk fails, this is how often the broker asks whether it still does.
const retryInterval = 100 * time.Millisecond

// journal keeps the broker's writes in order, and knows which are safe.
type journal struct {
	store *buffer.Store
	// state gathers the writes that cannot be refused, such as the removal of a
	// delivered message. They go to the store before any later message.
	state   buffer.Change
	message buffer.Change

	open            epoch
	wanted          bool  // someone waits for the open epoch
	settled, synced epoch // the last that finished, and the last that succeeded
	sealed          fifo.Queue[sealedEpoch]
	busy            *buffer.Commit // the store takes no more until this is done
	failing         bool
	retryAt         clock.Instant

	watched chan *buffer.Commit
	last    *buffer.Commit // the last one sent there
}

type sealedEpoch struct {
	epoch  epoch
	commit *buffer.Commit
}

func newJournal(store *buffer.Store) journal {
	return journal{store: store, open: 1, watched: make(chan *buffer.Commit, 1)}
}

// await asks for a sync of everything written so far, at the end of the round.
func (j *journal) await() epoch {
	j.wanted = true
	return j.open
}

// submitMessage hands over j.message. On an error, none of it is applied.
func (j *journal) submitMessage() error {
	if !j.state.Empty() {
		if _, err := j.submit(&j.state); err != nil {
			return err
		}
	}
	_, err := j.submit(&j.message)
	return err
}

func (j *journal) submit(change *buffer.Change) (*buffer.Commit, error) {
	if j.busy != nil {
		return nil, buffer.ErrBusy
	}
	commit, err := j.store.Submit(change)
	switch {
	case err == nil:
		change.Reset()
	case errors.Is(err, buffer.ErrBusy):
		j.busy = commit
		j.store.Hurry()
	}
	return commit, err
}

// seal hands over the round's state, and starts the sync that is wanted.
func (j *journal) seal(now clock.Instant) {
	if j.failing && now >= j.retryAt {
		j.wanted, j.retryAt = true, now.Add(retryInterval)
	}
	if j.wanted || !j.state.Empty() {
		commit, err := j.submit(&j.state)
		switch {
		case err == nil && j.wanted:
			j.close(commit)
			j.store.Hurry()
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

func (j *journal) close(commit *buffer.Commit) {
	if items := j.sealed.Items(); len(items) > 0 && items[len(items)-1].commit == commit {
		items[len(items)-1].epoch = j.open
	} else {
		j.sealed.Push(sealedEpoch{j.open, commit})
	}
	j.open++
	j.wanted = false
}

func (j *journal) oldestCommit() *buffer.Commit {
	if j.sealed.Len() > 0 {
		return j.sealed.Front().commit
	}
	return j.busy
}

// watch wakes the loop when a commit that it waits for is done.
func (j *journal) watch(stop <-chan struct{}, wake func()) {
	var done <-chan struct{}
	for {
		select {
		case <-stop:
			return
		case commit := <-j.watched:
			done = commit.Done()
		case <-done:
			done = nil
			wake()
		}
	}
}

// advance notes the commits that have finished, and reports whether any has. A
// failed commit's content is retried, so a later success covers it too.
func (j *journal) advance(now clock.Instant) (moved bool) {
	for j.sealed.Len() > 0 && finished(j.sealed.Front().commit) {
		done := j.sealed.Pop()
		j.settled, j.failing, j.retryAt, moved = done.epoch, done.commit.Err() != nil, now.Add(retryInterval), true
		if !j.failing {
			j.synced = done.epoch
		}
	}
	if j.busy != nil && finished(j.busy) {
		j.busy, moved = nil, true
	}
	if moved {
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

// settle lets go of all that waited for commits that have finished.
func (b *Broker) settle() {
	if !b.journal.advance(b.now) {
		return
	}
	b.awaiting.drain(inAwaiting, b.releaseReplies)
	b.publishOwn()
	for b.journal.busy == nil && b.stalled.Len() > 0 {
		b.resumeRead(b.stalled.Pop())
	}
}

// flushJournal syncs everything and waits, whether or not the store still runs.
func (b *Broker) flushJournal() error {
	for {
		b.journal.await()
		b.journal.seal(b.now)
		err := b.store.Flush()
		b.settle()
		if err != nil || b.journal.failing {
			b.abandonOwn()
			return err
		}
		if !b.journal.wanted && b.journal.state.Empty() && b.ownWaiting.Len() == 0 {
			return nil
		}
	}
}
