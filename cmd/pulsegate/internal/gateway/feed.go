package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// What `events` shows of the past.
	recentEntries = 200
	// A follower can take a verdict on each of the largest roster's devices at once.
	followerBacklog = 50_000
)

var errFellBehind = errors.New("events came faster than they were read, and some were missed")

// feed holds the latest verdicts and events, and passes new ones to followers.
// They keep their stamps, so a clock that is set later corrects them too.
type feed struct {
	mu        sync.Mutex
	recent    []feedItem
	followers []*follower
}

type feedItem struct {
	report.Report
	id string
}

type follower struct {
	unread []feedItem
	behind bool
	wake   chan struct{}
}

func (f *feed) add(r report.Report, id string) {
	if r.Verdict == nil && r.Event == nil {
		return
	}
	item := feedItem{r, id}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.recent = append(f.recent[max(0, len(f.recent)+1-recentEntries):], item)
	for _, follower := range f.followers {
		follower.behind = len(follower.unread) == followerBacklog
		if !follower.behind {
			follower.unread = append(follower.unread, item)
		}
		wake.Signal(follower.wake)
	}
}

func (f *feed) read(ctx context.Context, follow bool, send func([]feedItem) error) error {
	f.mu.Lock()
	me := &follower{unread: slices.Clone(f.recent), wake: make(chan struct{}, 1)}
	f.followers = append(f.followers, me)
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.followers = slices.DeleteFunc(f.followers, func(other *follower) bool { return other == me })
	}()
	for {
		f.mu.Lock()
		items, behind := me.unread, me.behind
		me.unread = nil
		f.mu.Unlock()
		if err := send(items); err != nil || !follow {
			return err
		}
		if behind {
			return errFellBehind
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-me.wake:
		}
	}
}
