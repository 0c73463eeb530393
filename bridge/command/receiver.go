// Package command brings messages down from the upstream to the local broker.
package command

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// MaxPending is how many commands may be on their way to the disk before nothing more is read.
const MaxPending = 64

// Local is the broker that commands come down to.
type Local interface {
	Inject(m message.Message, done func(receivers int, err error))
}

// Options are a receiver's neighbours. All are required.
type Options struct {
	Routes   *route.Table
	Local    Local
	History  *History
	Store    *buffer.Store
	Clock    *clock.Clock
	Warnings *status.Warnings
	MaxSize  func() int
	Retry    time.Duration // after a command could not be stored
	Count    *atomic.Int64 // of the commands that came down
}

// Receiver hands one connection's commands to the local broker, and
// acknowledges each once it is safe there.
type Receiver struct {
	Options
	Close   func()
	pending chan command
	ended   chan struct{}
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

// NewReceiver returns a receiver for a connection that is about to be made.
func NewReceiver(o Options) *Receiver {
	ended := make(chan struct{})
	return &Receiver{Options: o, pending: make(chan command, MaxPending), ended: ended, Close: sync.OnceFunc(func() { close(ended) })}
}

// Receive takes the broker's next message.
func (r *Receiver) Receive(d link.Delivery) {
	if (r.held.Load() || r.closing.Load()) && d.QoS > 0 {
		return
	}
	result := make(chan outcome, 1)
	select {
	case r.pending <- command{d.Topic, d.Ack, result}:
	case <-r.ended:
		return
	}
	to, routed := r.Routes.Down(d.Topic)
	local := to.Topic
	digest := digestOf(&d)
	admitted := r.History.admit(digest, d.Retain)
	switch {
	case !admitted:
		result <- outcome{}
	case d.Oversize > 0:
		r.History.settle(digest, true)
		result <- outcome{cause: "too_large", words: fmt.Sprintf("it has %d bytes, and the limit is %d", d.Oversize, r.MaxSize())}
	case !routed:
		r.History.settle(digest, true)
		result <- outcome{cause: "no_route", words: "no route brings its topic down"}
	default:
		// The flag only says that the broker replayed it. A copy retained here could never be cleared from there.
		d.Topic, d.Retain = local, false
		r.Local.Inject(d.Message, func(receivers int, err error) {
			r.History.settle(digest, err == nil)
			if err == nil {
				r.Count.Add(1)
			}
			if err == nil && receivers == 0 {
				result <- outcome{cause: "no_subscriber", words: fmt.Sprintf("no device subscribes to %.200s", local)}
				return
			}
			result <- outcome{err: err}
		})
	}
}

// Acknowledge runs until Close. It calls redial when commands have to be sent again.
func (r *Receiver) Acknowledge(redial func()) {
	for {
		var next command
		var result outcome
		select {
		case next = <-r.pending:
		case <-r.ended:
			return
		}
		select {
		case result = <-next.outcome:
		case <-r.ended:
			return
		}
		switch {
		case r.held.Load():
		case result.err != nil:
			r.held.Store(true)
			r.Warnings.Raise(status.CommandsHeld, "commands wait at the broker, because they cannot be stored here: %v", result.err)
			defer time.AfterFunc(r.Retry, redial).Stop()
		default:
			if result.cause != "" {
				r.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
					Type: report.CommandUndelivered, Time: r.Clock.Stamp(), Topic: next.topic, Cause: result.cause,
					Message: "a command was not delivered: " + result.words,
				}})
			}
			r.Warnings.Clear(status.CommandsHeld)
			next.ack()
		}
	}
}

// Finish takes no more commands, and waits until those taken are acknowledged, so that none runs twice.
func (r *Receiver) Finish(ctx context.Context) {
	r.closing.Store(true)
	if r.held.Load() {
		return
	}
	done, result := make(chan struct{}), make(chan outcome, 1)
	result <- outcome{}
	select {
	case r.pending <- command{ack: func() { close(done) }, outcome: result}:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}
