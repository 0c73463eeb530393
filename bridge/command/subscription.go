package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/status"
)

const (
	// AWS IoT Core takes no more in one SUBSCRIBE.
	filtersPerRequest = 8
	// A replay is taken to be over after this long, however busy the connection.
	replayLimit = 10 * time.Minute
	// Reading retained messages again may cost this many bytes at once, and then this many a second.
	recheckBurst, recheckRate = 256 << 10, 20
	recheckOverhead           = 200
	recheckDelay              = 100 * time.Millisecond // so that a burst of messages shares one
)

var errUnanswered = errors.New("the broker does not answer a subscription")

// Subscriber asks for the routes' topics on every connection: a broker that says it has
// our session may have lost part of it. Many brokers answer a forbidden filter by closing, so
// it finds that one, and leaves it out for ever longer. It serves one connection at a time.
type Subscriber struct {
	warnings *status.Warnings
	filters  []*filter
	timing   Timing
	singly   bool // a request has ended a connection
	asking   atomic.Pointer[[]*filter]
	rechecks *rate.Limiter
}

// Timing holds a subscriber's waits.
type Timing struct {
	FirstRetry time.Duration // of a filter that has failed
	Patience   time.Duration // the least further wait for an answer that is overdue
	// A replay is over after two such times with no message, if a ping between them
	// is answered. A connection that has stalled is quiet too.
	Quiet time.Duration
}

type filter struct {
	text    string
	closes  int // in a row
	problem string
	retry   backoff.Backoff
	due     time.Time
	// awaited is set until SUBACK, however late that is. To ask again meanwhile would
	// bring a second replay, which on MQTT 5 passes for a command that was sent again.
	awaited bool
}

// NewSubscriber returns a subscriber to filters. A private topic comes first.
func NewSubscriber(filters []string, timing Timing, warnings *status.Warnings) *Subscriber {
	s := &Subscriber{warnings: warnings, timing: timing, rechecks: rate.NewLimiter(recheckRate, recheckBurst)}
	for _, text := range filters {
		s.filters = append(s.filters, &filter{text: text, retry: backoff.Backoff{First: timing.FirstRetry, Max: time.Hour}})
	}
	return s
}

// Progress is told of a connection's requests. Private and All are called once, unless the connection ends.
type Progress struct {
	Private func() // the private topic has been asked for, if there is one
	All     func()
	// Replayed is called whenever all that the broker held has come.
	Replayed func()
	// Unanswered asks for a new connection: only there is it safe to repeat a request that has had no answer.
	Unanswered func()
}

// asker is a subscriber's work on one connection.
type asker struct {
	*Subscriber
	receiver *Receiver
	timeout  time.Duration
	answers  chan answer
	requests sync.WaitGroup
}

// answer is the end of one SUBSCRIBE.
type answer struct {
	filters []*filter
	refused []string
	err     error
}

// Run subscribes, and keeps the subscriptions until ctx or the connection ends.
func (s *Subscriber) Run(ctx context.Context, r *Receiver, timeout time.Duration, progress Progress) {
	a := &asker{Subscriber: s, receiver: r, timeout: timeout, answers: make(chan answer, len(s.filters))}
	ctx, cancel := context.WithCancel(ctx)
	defer a.requests.Wait()
	defer cancel()
	s.asking.Store(nil)
	for _, f := range s.filters {
		f.awaited = false
	}
	// The broker's session would keep a removed route's subscription for ever.
	for gone := range slices.Chunk(r.inbox.unwanted(texts(s.filters)), filtersPerRequest) {
		request, cancel := context.WithTimeout(ctx, timeout)
		_ = r.link.Unsubscribe(request, gone...) // what still comes is reported as no_route
		cancel()
	}
	before := r.beginReplay()
	due := s.where(func(f *filter) bool { return f.closes < 2 || !time.Now().Before(f.due) })
	private := 0
	if len(due) > 0 && due[0].text == r.options.PrivateTopic {
		private = 1
	}
	if err := a.ask(ctx, due[:private]); err != nil {
		return
	}
	progress.Private()
	if err := a.ask(ctx, due[private:]); err != nil {
		return
	}
	progress.All()
	err := a.keep(ctx, before, progress.Replayed)
	if errors.Is(err, errUnanswered) {
		s.singly = true // one filter may be the cause
		progress.Unanswered()
	}
}

func texts(filters []*filter) (texts []string) {
	for _, f := range filters {
		texts = append(texts, f.text)
	}
	return texts
}

func (s *Subscriber) where(is func(*filter) bool) []*filter {
	return slices.DeleteFunc(slices.Clone(s.filters), func(f *filter) bool { return !is(f) })
}

// keep asks again for what was refused. On MQTT 3.1.1 it also subscribes again after
// live messages, since only a replay shows which of them are retained.
func (a *asker) keep(ctx context.Context, before uint64, replayed func()) (err error) {
	r, asked, quiet := a.receiver, time.Now(), a.timing.Quiet
	settled := time.After(quiet)
	var pingAnswered func() bool // nil until a ping is sent in the present quiet
	var recheck <-chan time.Time
	checked, checkedAt := before, asked // the history's latest event at the last recheck
	for err == nil {
		var retry <-chan time.Time
		failed := a.where(func(f *filter) bool { return f.problem != "" })
		if len(failed) > 0 {
			retry = time.After(time.Until(slices.MinFunc(failed, func(a, b *filter) int { return a.due.Compare(b.due) }).due))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case late := <-a.answers:
			err = a.take(late)
			asked, settled, pingAnswered = time.Now(), time.After(quiet), nil
		case <-settled:
			settled = time.After(quiet)
			awaited := slices.ContainsFunc(a.filters, func(f *filter) bool { return f.awaited })
			idle := r.isQuiet(quiet) && !awaited && time.Since(checkedAt) >= quiet
			switch {
			case idle && pingAnswered != nil && pingAnswered(), time.Since(asked) >= replayLimit:
				r.endReplay(before, checked)
				before, settled, pingAnswered = 0, nil, nil
				replayed()
			case !idle:
				pingAnswered = nil
			case pingAnswered == nil:
				pingAnswered = r.link.Ping()
			}
		case <-retry:
			due := slices.DeleteFunc(failed, func(f *filter) bool { return time.Now().Before(f.due) })
			if slices.ContainsFunc(due, func(f *filter) bool { return f.awaited }) {
				return errUnanswered
			}
			r.beginReplay()
			err = a.ask(ctx, due)
			asked, settled, pingAnswered = time.Now(), time.After(quiet), nil
		case <-r.stale:
			if recheck == nil {
				cost := min(r.takeReplayed()+recheckOverhead, recheckBurst)
				recheck = time.After(recheckDelay + a.rechecks.ReserveN(time.Now(), cost).Delay())
			}
		case <-recheck:
			recheck = nil
			checked = r.beginReplay()
			if settled == nil {
				before = checked
			}
			unchecked := r.takeUnchecked()
			err = a.ask(ctx, a.where(func(f *filter) bool { return f.problem == "" && slices.Contains(unchecked, f.text) }))
			checkedAt = time.Now()
			if settled == nil {
				asked, settled = checkedAt, time.After(quiet)
			}
		}
	}
	return err
}

// ask returns an error if the connection ends. It goes on without an answer that is overdue.
func (a *asker) ask(ctx context.Context, filters []*filter) error {
	size := filtersPerRequest
	if a.singly {
		size = 1
	}
	for some := range slices.Chunk(filters, size) {
		if err := a.receiver.link.Err(); err != nil {
			return err
		}
		a.asking.Store(&some)
		for _, f := range some {
			f.awaited = true
		}
		a.requests.Go(func() {
			refused, err := a.receiver.follow(ctx, texts(some))
			a.answers <- answer{some, refused, cmp.Or(ctx.Err(), err)}
		})
		if err := a.await(some); err != nil {
			return err
		}
		a.asking.Store(nil)
	}
	return nil
}

func (a *asker) await(some []*filter) error {
	overdue := time.After(a.timeout)
	for some[0].awaited {
		select {
		case next := <-a.answers:
			if err := a.take(next); err != nil {
				return err
			}
		case <-overdue:
			for _, f := range some {
				f.closes, f.problem, f.due = 0, "has not answered", time.Now().Add(max(a.timing.Patience, f.retry.Next()))
			}
			a.warn()
			return nil
		}
	}
	return nil
}

func (a *asker) take(next answer) error {
	if next.err != nil {
		return next.err
	}
	for _, f := range next.filters {
		f.closes, f.problem, f.awaited = 0, "", false
		if slices.Contains(next.refused, f.text) {
			f.fail("refuses")
		} else {
			f.retry.Reset()
		}
	}
	a.warn()
	return nil
}

func (f *filter) fail(problem string) { f.problem, f.due = problem, time.Now().Add(f.retry.Next()) }

func (s *Subscriber) warn() {
	var problems []string
	for _, f := range s.where(func(f *filter) bool { return f.problem != "" }) {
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
