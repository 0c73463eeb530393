package monitor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Folder returns where the monitor with this state file has its history and its control socket.
func Folder(state string) string { return state + ".d" }

func (m *Monitor) openHistory() (err error) {
	options := history.Options{MaxSize: m.config.HistorySize, Log: m.config.Log}
	if m.config.State == "" {
		options.MaxSize = min(options.MaxSize, 64<<20) // it is held in memory
	} else {
		options.Dir = Folder(m.config.State)
		if err := os.MkdirAll(options.Dir, 0o700); err != nil {
			return fmt.Errorf("make the folder for the history: %w; name another file with --state", err)
		}
		m.socket, err = control.Listen(options.Dir)
		if err != nil {
			return err
		}
	}
	m.history, err = history.Open(options)
	if err != nil {
		return err
	}
	if warnings := m.history.Warnings(); len(warnings) > 0 {
		return errors.New(warnings[0].Message) // on a server, that is better mended than lived with
	}
	return m.importMissing()
}

func (m *Monitor) closeHistory() (err error) {
	if m.history != nil {
		err = m.history.Close()
	}
	if m.socket != nil {
		err = errors.Join(err, m.socket.Close())
	}
	return err
}

// importMissing gives the history the sites that it lacks: all, if it is new, or
// the rest of an import that was cut short.
func (m *Monitor) importMissing() error {
	for _, g := range m.fleet.gateways {
		known, err := m.history.Site(g.name).HasPresence()
		if err == nil && !known && (g.Announced || m.history.IsNew()) {
			err = m.importSite(g)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// importSite gives the history the verdicts and outages that the state file holds.
func (m *Monitor) importSite(g *gateway) error {
	site, now := m.history.Site(g.name), m.history.Now()
	for _, outage := range g.Outages {
		site.Event(outage)
	}
	if g.Outages != nil {
		g.Outages = nil
		m.fleet.unsaved.noteGateway(g)
	}
	for _, d := range g.devices {
		verdicts, err := m.fleet.history(d)
		if err != nil {
			return err
		}
		for _, v := range verdicts {
			site.Verdict(g.Skew.verdict(v.verdict, now))
		}
		if d.unheard() {
			site.State(d.shown())
		}
	}
	recordGateway(site, g.view()) // last, since it marks the site as imported
	return m.history.Commit()     // site by site, or a whole fleet's past would wait in memory
}

// refillHistory follows the replacement of a damaged one.
func (m *Monitor) refillHistory() {
	if m.reports.Problem() == nil {
		m.history.Observing()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.fleet.gateways {
		if err := m.importSite(g); err != nil {
			m.config.Log.Error("the new history lacks what the state file holds", "error", err)
			return
		}
	}
}

// keepHistory answers commands, and notes that the monitor is alive.
func (m *Monitor) keepHistory(ctx context.Context) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	writer.Go(func() { m.history.Run(ctx, m.refillHistory) })
	writer.Go(func() { m.watchClock(ctx) })
	if m.socket == nil {
		<-ctx.Done()
		return nil
	}
	own := m.history.Site("")
	mux := http.NewServeMux()
	control.HandleHistory(mux, m.history)
	control.HandleSilences(mux, history.Silencer[report.Time]{Recorder: own, Publish: func(e event) {
		m.config.Log.Info("silence", "sites", e.Gateway, "detail", e.Message)
		own.Event(e)
	}})
	return m.socket.Serve(ctx, mux)
}

const (
	// A pause of the monitor itself that is longer than this is time that nobody observed.
	longestPause = 5 * time.Second
	// Two clocks that are read one after the other may differ by this much.
	clockJitter = 250 * time.Millisecond
)

// watchClock notes that the monitor is alive, and whether the history's time has kept pace.
func (m *Monitor) watchClock(ctx context.Context) {
	for last, woke := m.history.Now(), time.Now(); wake.After(ctx, time.Second); {
		now, elapsed := m.history.Now(), time.Since(woke)
		switch advanced := now.Sub(last); {
		case advanced > longestPause:
			m.history.Missed(last)
		case advanced < 0:
			m.history.SetBack(elapsed - advanced)
		case elapsed-advanced > clockJitter:
			m.history.StoodStill(elapsed - advanced)
		}
		m.history.NoteAlive()
		last, woke = now, woke.Add(elapsed)
	}
}
