package buffer

// Commit is the fate of a group of Changes. Commits finish in order.
type Commit struct {
	done chan struct{} // closed by the writer, once
	err  error

	// Store.mu guards these.
	joined bool // somebody has been given it
	owed   int  // messages in it that wait for an acknowledgement
}

func newCommit() *Commit { return &Commit{done: make(chan struct{})} }

// Done is closed once the group is safe, or has failed. Whoever waits for it
// calls Hurry first.
func (c *Commit) Done() <-chan struct{} { return c.done }

// Err may be called after Done. If it is not nil, nothing in the group may be
// acknowledged; the Store keeps the content, and tries it again.
func (c *Commit) Err() error { return c.err }

func (c *Commit) finish(err error) {
	c.err = err
	close(c.done)
}
