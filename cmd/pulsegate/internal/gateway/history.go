package gateway

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A look at the gateway is a sign of life, which dates a crash or a stall. It comes this
	// often while devices publish. Otherwise it shares the wake-up of the status line.
	busyInterval = time.Second
	// Devices that have published nothing for this long are idle.
	busyFor = 10 * time.Second
	// A look that comes this late means that the gateway was frozen or suspended.
	shortestStall = 4 * time.Second
	// While the uplink is up, younger messages are traffic in flight or a batch that is filling, and no backlog.
	backlogAge = 2 * time.Minute
	// `devices NAME` and the page give so many of a device's verdicts; `events NAME` has all.
	shownVerdicts = 50
)

func (g *Gateway) openHistory(file *config.File) (err error) {
	g.history, err = history.Open(history.Options{
		Dir: file.StateDir, MaxSize: file.HistorySize(), Log: g.Log, Written: g.store.NoteWritten, Clock: g.Clock, Gateway: g.name,
	})
	if err == nil {
		g.opened = append(g.opened, g.history)
	}
	return err
}

// record adds what goes upstream to the history.
func (g *Gateway) record(r report.Report, id string) {
	switch own := g.history.Own(); {
	case r.Verdict != nil:
		v := *r.Verdict
		v.ID = id
		own.Verdict(v)
	case r.Event != nil:
		e := *r.Event
		e.ID = id
		own.Event(e)
	default:
		own.Forget(r.Forget)
	}
}

// importVerdicts gives a new history the few verdicts that the roster keeps of each device.
func (g *Gateway) importVerdicts() {
	for _, present := range g.watcher.Verdicts() {
		past, _ := g.watcher.History(present.Device)
		for _, verdict := range past {
			if verdict.Cause != report.GatewayRestart { // that is this start's, and no news
				g.history.Own().Verdict(verdict)
			}
		}
	}
}

// keepHistory writes the history, and adds to it what no report says in time.
func (g *Gateway) keepHistory(ctx context.Context) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	var restarted atomic.Bool
	writer.Go(func() {
		g.history.Run(ctx, func() {
			for _, verdict := range g.watcher.Verdicts() {
				g.history.Own().State(verdict)
			}
			g.history.Observing()
			restarted.Store(true)
		})
	})

	var last sample
	var publishes int64
	var busyUntil clock.Instant
	for began := time.Now(); ; {
		again := restarted.Swap(false)
		if again {
			last = sample{}
		}
		last = g.recordSample(last)
		g.history.NoteAlive()
		if n := g.broker.Stats().PublishesReceived; n != publishes {
			publishes, busyUntil = n, last.at.At.Add(busyFor)
		}
		interval := statusInterval
		if last.at.At < busyUntil {
			interval = busyInterval
		}
		wait := interval - time.Since(began)%interval // in step with that wake-up
		select {
		case <-ctx.Done():
			g.history.Stopping()
			return nil
		case <-g.resample:
		case <-time.After(wait):
		}
		g.reportStall(last.at, wait)
	}
}

// reportStall reports one if a wait that began at a time has ended far too late.
// Nothing is known to have worked since it began.
func (g *Gateway) reportStall(began clock.Stamp, wait time.Duration) {
	now := g.Clock.Stamp()
	if late := now.At.Sub(began.At) - wait; late >= shortestStall {
		g.store.Report(report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.Stall, Time: now, From: began, To: now, Cause: string(report.Stall),
			Message: fmt.Sprintf("The gateway was frozen or suspended for at least %s.", words.Age(late)),
		}})
	}
}

// sample is what was last recorded of the uplink and the backlog.
type sample struct {
	at      clock.Stamp
	uplink  report.State
	backlog int64
}

func (g *Gateway) recordSample(last sample) sample {
	uplink, backlog := g.bridge.Uplink(), g.store.Stats().BufferHealth
	now := sample{at: g.Clock.Stamp(), uplink: history.UplinkState(uplink), backlog: backlog.Messages}
	if last.uplink == history.Down && now.uplink == history.Unobserved {
		now.uplink = history.Down // a retry is part of the outage
	}
	if now.uplink != last.uplink {
		age := max(report.WallTime(g.Clock, now.at).Sub(uplink.Since.Time), 0)
		since := g.Clock.StampAt(max(now.at.At.Add(-age), g.started.At)) // an outage may be older than this run
		g.history.Own().Uplink(since, now.uplink, uplink.Cause)
	}
	if now.uplink == history.Up && backlog.OldestAgeSeconds < int64(backlogAge/time.Second) {
		now.backlog = min(now.backlog, last.backlog) // only what is left of a backlog counts
	}
	if last.at.IsZero() || history.BacklogDiffers(last.backlog, now.backlog) {
		g.history.Own().Backlog(now.at, now.backlog)
	} else {
		now.backlog = last.backlog
	}
	return now
}

// lastAlive returns the last sign of life of the run before, which is zero if there was none.
func (g *Gateway) lastAlive() clock.Stamp {
	written, noted := g.store.Stats().Previous.LastSeen, g.history.LastAlive()
	if noted.Boot == written.Boot && noted.At > written.At {
		return noted
	}
	return written
}

// verdictsOn returns a device's latest verdicts, ending with the present one.
func (g *Gateway) verdictsOn(device string) []control.Verdict {
	recent, ok := g.watcher.History(device)
	if !ok {
		return nil
	}
	present := g.date(recent[len(recent)-1:])[0]
	past, err := g.history.Verdicts(g.name, device, shownVerdicts)
	if err != nil {
		g.Log.Error("cannot read a device's history", "error", err)
	}
	if n := len(past); n > 0 && past[n-1].State == present.State && past[n-1].Cause == present.Cause {
		past = past[:n-1]
	}
	return append(slices.Clip(past), present)
}

func (g *Gateway) silencer() control.Silencer {
	return history.Silencer[clock.Stamp]{Recorder: g.history.Own(), Publish: func(e report.Event[clock.Stamp]) {
		g.store.Report(report.Report{Event: &e})
	}}
}

// statusSilences are for a monitor that did not hear them begin. They are dated by
// the status's own clock, which differs from the history's while it is not set.
func (g *Gateway) statusSilences() []report.Silence {
	silences := g.history.Silences().At(g.name)
	var ahead time.Duration
	if !g.Clock.Known() {
		ahead = report.WallTime(g.Clock, g.Clock.Stamp()).Sub(g.history.Now())
	}
	for i := range silences {
		s := &silences[i]
		s.Gateway, s.From.Time, s.To.Time = "", s.From.Add(ahead), s.To.Add(ahead)
	}
	return silences[max(len(silences)-report.MaxSilences, 0):]
}
