package bridge

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// With this many on their way to the disk, nothing more is read from the broker.
const maxPendingCommands = 64

// commands hands one connection's commands to the local broker, and
// acknowledges each once it is safe there.
type commands struct {
	*uplink
	pending chan command
	ended   chan struct{}
	end     func()
	// held is set once a command could not be stored. It and all after it stay
	// with the broker, which sends them again, in order, on the next connection.
	held    atomic.Bool
	closing atomic.Bool
}

type command struct {
	topic   string
	ack     func()
	outcome chan outcome
}

type outcome struct {
	cause, words string // why it was not delivered
	err          error
}

func newCommands(u *uplink) *commands {
	c := &commands{uplink: u, pending: make(chan command, maxPendingCommands), ended: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.ended) })
	return c
}

func (c *commands) receive(d link.Delivery) {
	if d.Topic == report.StatusTopic(c.config.Gateway) {
		c.twin.sawStatus(d.Payload)
		return
	}
	if (c.held.Load() || c.closing.Load()) && d.QoS > 0 {
		return
	}
	result := make(chan outcome, 1)
	select {
	case c.pending <- command{d.Topic, d.Ack, result}:
	case <-c.ended:
		return
	}
	local, routed := c.config.Routes.localName(d.Topic)
	mark := markOf(&d)
	switch {
	case !c.history.admit(mark, d.Retain):
		result <- outcome{}
	case d.Oversize > 0:
		c.history.settle(mark, true)
		result <- outcome{cause: "too_large", words: fmt.Sprintf("it has %d bytes, and the limit is %d", d.Oversize, c.maxCommand.Load())}
	case !routed:
		c.history.settle(mark, true)
		result <- outcome{cause: "no_route", words: "no route brings its topic down"}
	default:
		// The flag only says that the broker replayed it. A copy retained here could never be cleared from there.
		d.Topic, d.Retain = local, false
		c.deps.Local.Inject(d.Message, func(receivers int, err error) {
			c.history.settle(mark, err == nil)
			if err == nil {
				c.injected.Add(1)
			}
			if err == nil && receivers == 0 {
				result <- outcome{cause: "no_subscriber", words: fmt.Sprintf("no device subscribes to %.200s", local)}
				return
			}
			result <- outcome{err: err}
		})
	}
}

// acknowledge runs until the connection is closed. It ends the session when commands have to be sent again.
func (c *commands) acknowledge(redial func(error)) {
	for {
		var next command
		var result outcome
		select {
		case next = <-c.pending:
		case <-c.ended:
			return
		}
		select {
		case result = <-next.outcome:
		case <-c.ended:
			return
		}
		switch {
		case c.held.Load():
		case result.err != nil:
			c.held.Store(true)
			c.warnings.raise(warnCommandsHeld, "commands wait at the broker, because they cannot be stored here: %v", result.err)
			defer time.AfterFunc(c.timing.commandsRetry, func() { redial(errRedial) }).Stop()
		default:
			if result.cause != "" {
				c.deps.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
					Type: report.CommandUndelivered, Time: c.deps.Clock.Stamp(), Topic: next.topic, Cause: result.cause,
					Message: "a command was not delivered: " + result.words,
				}})
			}
			c.warnings.clear(warnCommandsHeld)
			next.ack()
		}
	}
}

// finish takes no more commands, and waits until those taken are acknowledged, so that none runs twice.
func (c *commands) finish(ctx context.Context) {
	if c.closing.Store(true); c.held.Load() {
		return
	}
	done, result := make(chan struct{}), make(chan outcome, 1)
	result <- outcome{}
	select {
	case c.pending <- command{ack: func() { close(done) }, outcome: result}:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}
