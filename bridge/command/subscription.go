package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
)

const (
	// AWS IoT Core takes no more in one SUBSCRIBE.
	filtersPerRequest = 8
	// A replay is taken to be over after this long with no message, and at the latest after the second.
	replayQuiet, replayLimit = 2 * time.Second, 10 * time.Minute
	// Reading retained messages again may cost this many bytes at once, and then this many a second.
	recheckBurst, recheckRate = 256 << 10, 20
	recheckOverhead           = 200
	recheckDelay              = 100 * time.Millisecond // so that a burst of messages shares one
)

// Subscriber asks for the routes' topics on every connection: a broker that says it has
// our session may have lost part of it. Many brokers answer a forbidden filter by closing, so
// it finds that one, and leaves it out for ever longer. It serves one connection at a time.
type Subscriber struct {
	warnings *status.Warnings
	filters  []*filter
	singly   bool // a request has ended a connection
	asking   atomic.Pointer[[]*filter]
	rechecks *rate.Limiter
}

type filter struct {
	text    string
	closes  int // in a row
	problem string
	retry   backoff.Backoff
	due     time.Time
}

// NewSubscriber returns a subscriber to filters. A private topic comes first.
func NewSubscriber(filters []string, firstRetry time.Duration, warnings *status.Warnings) *Subscriber {
	s := &Subscriber{warnings: warnings, rechecks: rate.NewLimiter(recheckRate, recheckBurst)}
	for _, text := range filters {
		s.filters = append(s.filters, &filter{text: text, retry: backoff.Backoff{First: firstRetry, Max: time.Hour}})
	}
	return s
}

// Progress is told of a connection's first requests. Both are called once, unless the connection ends.
type Progress struct {
	Private func() // the private topic has been asked for, if there is one
	All     func()
}

// Run subscribes, and keeps the subscriptions until ctx or the connection ends.
func (s *Subscriber) Run(ctx context.Context, r *Receiver, timeout time.Duration, progress Progress) {
	s.asking.Store(nil)
	wanted := make([]string, len(s.filters))
	for i, f := range s.filters {
		wanted[i] = f.text
	}
	// The broker's session would keep a removed route's subscription for ever.
	for gone := range slices.Chunk(r.inbox.unwanted(wanted), filtersPerRequest) {
		request, cancel := context.WithTimeout(ctx, timeout)
		_ = r.link.Unsubscribe(request, gone...) // what still comes is reported as no_route
		cancel()
	}
	before := r.beginReplay()
	due := s.due(func(f *filter) bool { return f.closes < 2 || !time.Now().Before(f.due) })
	private := 0
	if len(due) > 0 && due[0].text == r.options.PrivateTopic {
		private = 1
	}
	if err := s.ask(ctx, r, due[:private], timeout); err != nil {
		return
	}
	progress.Private()
	if err := s.ask(ctx, r, due[private:], timeout); err != nil {
		return
	}
	progress.All()
	s.keep(ctx, r, timeout, before)
}

func (s *Subscriber) due(is func(*filter) bool) []*filter {
	return slices.DeleteFunc(slices.Clone(s.filters), func(f *filter) bool { return !is(f) })
}

// keep asks again for what was refused. On MQTT 3.1.1 it also subscribes again after
// live messages, since only a replay shows which of them are retained.
func (s *Subscriber) keep(ctx context.Context, r *Receiver, timeout time.Duration, before uint64) {
	asked, quiet := time.Now(), max(replayQuiet, timeout/4)
	settled := time.After(quiet)
	var recheck <-chan time.Time
	for {
		var retry <-chan time.Time
		if failed := s.due(func(f *filter) bool { return f.problem != "" }); len(failed) > 0 {
			retry = time.After(time.Until(slices.MinFunc(failed, func(a, b *filter) int { return a.due.Compare(b.due) }).due))
		}
		var filters []*filter
		select {
		case <-ctx.Done():
			return
		case <-settled:
			settled = nil
			if !r.isQuiet(quiet) && time.Since(asked) < replayLimit {
				settled = time.After(quiet / 2)
			} else {
				r.endReplay(before)
				before = 0
			}
		case <-retry:
			filters = s.due(func(f *filter) bool { return f.problem != "" && !time.Now().Before(f.due) })
		case <-r.stale:
			if recheck == nil {
				cost := min(r.takeReplayed()+recheckOverhead, recheckBurst)
				recheck = time.After(recheckDelay + s.rechecks.ReserveN(time.Now(), cost).Delay())
			}
		case <-recheck:
			recheck = nil
			if settled == nil {
				asked, before, settled = time.Now(), r.beginReplay(), time.After(quiet)
			}
			unchecked := r.takeUnchecked()
			filters = s.due(func(f *filter) bool { return f.problem == "" && slices.Contains(unchecked, f.text) })
		}
		if err := s.ask(ctx, r, filters, timeout); err != nil {
			return
		}
	}
}

// ask returns an error if the connection ends.
func (s *Subscriber) ask(ctx context.Context, r *Receiver, filters []*filter, timeout time.Duration) error {
	size := filtersPerRequest
	if s.singly {
		size = 1
	}
	for some := range slices.Chunk(filters, size) {
		texts := make([]string, len(some))
		for i, f := range some {
			texts[i] = f.text
		}
		if err := r.link.Err(); err != nil {
			return err
		}
		s.asking.Store(&some)
		request, cancel := context.WithTimeout(ctx, timeout)
		refused, err := r.link.Follow(request, texts...)
		cancel()
		if ctx.Err() != nil || err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return cmp.Or(err, ctx.Err())
		}
		s.asking.Store(nil)
		for _, f := range some {
			f.closes = 0
			switch {
			case err != nil:
				f.fail("does not answer")
			case slices.Contains(refused, f.text):
				f.fail("refuses")
			default:
				f.problem = ""
				f.retry.Reset()
			}
		}
		s.warn()
	}
	return nil
}

func (f *filter) fail(problem string) { f.problem, f.due = problem, time.Now().Add(f.retry.Next()) }

func (s *Subscriber) warn() {
	var problems []string
	for _, f := range s.due(func(f *filter) bool { return f.problem != "" }) {
		problems = append(problems, fmt.Sprintf("%s the subscription to %q", f.problem, f.text))
	}
	s.warnings.Set(status.SubscribeRefused, problems != nil,
		"not everything comes down, because the broker "+strings.Join(problems, ", and ")+"; allow that, or remove the route")
}

// Asking reports whether a SUBSCRIBE awaits its answer, or did when the connection ended.
func (s *Subscriber) Asking() bool { return s.asking.Load() != nil }

// Ended follows Run, and says whether the broker closed the connection. It reports
// whether the close is explained: two in a row over one filter are too many for chance.
func (s *Subscriber) Ended(closed bool) (explained bool) {
	asked := s.asking.Swap(nil)
	if !closed || asked == nil {
		return false
	}
	s.singly = true
	for _, f := range *asked {
		f.closes++
		if len(*asked) > 1 {
			f.closes = 1
		}
		if f.closes >= 2 {
			f.fail("closes the connection on")
			explained = true
		}
	}
	s.warn()
	return explained
}

// beginReplay comes before a SUBSCRIBE. It returns the history's latest event.
func (r *Receiver) beginReplay() uint64 {
	r.inbox.mu.Lock()
	defer r.inbox.unlock()
	r.subscribed = true
	r.inbox.setReplaysOwed(r.link.Version() == link.V5 && len(r.options.Routes.Subscriptions()) > 0)
	return r.inbox.history.count
}

func (r *Receiver) isQuiet(d time.Duration) bool {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	return time.Since(r.heard) >= d && r.inbox.acks.len() == 0
}

// endReplay forgets what was unconfirmed before the SUBSCRIBE: it is not retained.
func (r *Receiver) endReplay(before uint64) {
	r.inbox.mu.Lock()
	defer r.inbox.unlock()
	r.replays.arriving = false
	r.inbox.setReplaysOwed(false)
	r.inbox.history.unconfirmed.removeThrough(before)
}

func (r *Receiver) takeReplayed() (size int) {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	size, r.replayed = r.replayed, 0
	return size
}

func (r *Receiver) takeUnchecked() (filters []string) {
	r.inbox.mu.Lock()
	defer r.inbox.mu.Unlock()
	filters, r.unchecked = r.unchecked, nil
	return filters
}
