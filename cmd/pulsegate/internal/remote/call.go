package remote

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Call is one request to some gateways.
type Call struct {
	Broker   client.Options
	Patterns []string // of gateways' ids
	Route    string
	Query    url.Values

	Signer   ssh.Signer
	Known    *Known
	TrustNew bool // replace the pinned keys of gateways that now have others

	Wait, Expires time.Duration
	Answered      func(Answer) // is called from one goroutine
}

// Changes reports whether the request changes anything.
func (c Call) Changes() bool { return allowed[c.Route].command != "" }

// CheckPattern says why a pattern can match no gateway.
func CheckPattern(pattern string) error {
	if err := errors.Join(glob.Check(pattern), topic.CheckLevel(pattern)); err != nil {
		return fmt.Errorf("%q is not an id, or a pattern such as 'site-*': %w", pattern, err)
	}
	return nil
}

// Run sends the request, and waits until all have answered, Wait has passed or
// ctx has ended. It returns those who have not answered, with any error.
func (c Call) Run(ctx context.Context) ([]Silent, error) {
	now := time.Now().UTC()
	order, err := sign(statement{Issued: now, Expires: now.Add(c.Expires), Patterns: c.Patterns, Route: c.Route, Query: c.Query}, c.Signer)
	if err != nil {
		return nil, err
	}
	connection, err := client.Connect(ctx, c.Broker)
	if err != nil {
		return nil, err
	}
	defer connection.Disconnect()
	x := &exchange{
		Call: c, connection: connection, progress: make(chan struct{}, 1), answers: make(chan *Answer, maxTargets), taken: map[string]bool{},
		targets: targets{order: order, patterns: c.Patterns, changes: c.Changes(), known: c.Known, trustNew: c.TrustNew, all: map[string]*target{}},
	}
	ctx, stop := context.WithCancel(ctx)
	var receiving errgroup.Group
	receiving.Go(func() error {
		defer stop()
		defer close(x.answers)
		return x.receive(ctx)
	})
	receiving.Go(func() error {
		for answer := range x.answers {
			c.Answered(*answer)
		}
		return nil
	})
	err = x.drive(ctx)
	stop()
	if lost := receiving.Wait(); !errors.Is(lost, context.Canceled) && (err == nil || errors.Is(err, context.Canceled)) {
		err = lost
	}
	return x.targets.finish(x.taken), err
}

// exchange is a Call under way. One goroutine receives while another sends, so
// that a flood of retained messages cannot block the broker's acknowledgements.
type exchange struct {
	Call
	connection *client.Client
	progress   chan struct{}
	answers    chan *Answer    // has room for all, so that a pager on the output holds up none
	taken      map[string]bool // the topics on which the broker has acknowledged a request

	mu           sync.Mutex
	targets      targets
	lastRetained time.Time
}

func (x *exchange) receive(ctx context.Context) error {
	for {
		deliveries, err := x.connection.Receive(ctx)
		if err != nil {
			return err
		}
		x.connection.Ack(deliveries)
		for _, d := range deliveries {
			x.mu.Lock()
			answer := x.targets.receive(d.Message)
			if d.Retain {
				x.lastRetained = time.Now()
			}
			x.mu.Unlock()
			if answer != nil {
				x.answers <- answer
			}
			wake.Signal(x.progress)
		}
	}
}

// MQTT does not say when the retained messages have ended, so a pause stands for that.
const minQuiet = 250 * time.Millisecond

func (x *exchange) drive(ctx context.Context) error {
	roundTrip, err := x.subscribe(ctx)
	if err != nil {
		return err
	}
	quiet, subscribed := minQuiet+2*roundTrip, time.Now()
	pause, deadline := time.NewTimer(quiet), time.NewTimer(quiet+x.Wait)
	defer pause.Stop()
	defer deadline.Stop()
	allNamed := !slices.ContainsFunc(x.Patterns, isPattern)
	named := len(slices.Compact(slices.Sorted(slices.Values(x.Patterns))))
	for late := false; ; {
		x.mu.Lock()
		left := quiet - min(time.Since(subscribed), time.Since(x.lastRetained))
		if !x.targets.settled && (left <= 0 || late) {
			x.targets.settle()
		}
		complete := x.targets.unanswered == 0 && (x.targets.settled || allNamed && len(x.targets.all) == named)
		x.mu.Unlock()
		if err := x.send(ctx); err != nil || complete || late {
			return err
		}
		if left > 0 {
			pause.Reset(left)
		}
		select {
		case <-x.progress:
		case <-pause.C:
		case <-deadline.C:
			late = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Some brokers give retained messages only to a filter without wildcards, and allow few filters.
const maxNamed = 16

const brokerTimeout = time.Minute

func (x *exchange) subscribe(ctx context.Context) (roundTrip time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	levels := x.Patterns
	if len(levels) > maxNamed || slices.ContainsFunc(levels, isPattern) {
		levels = []string{"+"}
	}
	for _, level := range levels {
		began := time.Now()
		if err := x.connection.Subscribe(ctx, 1, topicOf(level, "answer")); err != nil {
			return 0, err
		}
		roundTrip = time.Since(began)
	}
	for _, level := range levels {
		// At QoS 0, since brokers queue only so many messages at QoS 1, and drop the rest.
		// The status comes first, since it decides how the request is sent.
		if err := x.connection.Subscribe(ctx, 0, report.StatusTopic(level), topicOf(level, "hello")); err != nil {
			return 0, err
		}
	}
	return roundTrip, nil
}

func (x *exchange) send(ctx context.Context) error {
	x.mu.Lock()
	outgoing := x.targets.outgoing
	x.targets.outgoing = nil
	x.mu.Unlock()
	// A cloud broker may take only a hundred a second.
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout+time.Duration(len(outgoing))*time.Second/50)
	defer cancel()
	for _, m := range outgoing {
		if err := x.connection.Send(ctx, m); err != nil {
			return err
		}
	}
	if err := x.connection.Flush(ctx); err != nil {
		return err
	}
	for _, m := range outgoing {
		x.taken[m.Topic] = x.taken[m.Topic] || m.QoS > 0
	}
	return nil
}
