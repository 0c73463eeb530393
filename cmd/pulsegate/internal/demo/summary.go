package demo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// account compares what the cloud learned of one device with what it did.
type account struct {
	sent, arrived int
	longestWait   time.Duration // from sending to arriving
	worstDating   time.Duration // from sending to pg-time
	verdicts      []string
	state         report.State
	right         bool
}

func (c *cloud) account(d *device) (a account) {
	sent, killed := d.truth()
	c.mu.Lock()
	defer c.mu.Unlock()
	for number, at := range sent {
		got, ok := c.arrivals[heartbeat{d.topic(), strconv.Itoa(number)}]
		if !ok && time.Since(at) < period {
			continue // it is on its way
		}
		a.sent++
		if ok {
			a.arrived++
			a.longestWait, a.worstDating = max(a.longestWait, got.at.Sub(at)), max(a.worstDating, got.dated.Sub(at).Abs())
		}
	}
	doubted := false
	for _, v := range c.verdicts[d.name] {
		a.verdicts, a.state = append(a.verdicts, words.Verdict(v.State, v.Cause)), v.State
		doubted = doubted || v.State != report.Online
	}
	judged := a.state == report.Online && !doubted
	switch {
	case slices.Contains(childNames, d.name):
		judged = a.state == report.Unreachable && len(c.incidents) == 1
	case !killed.IsZero():
		judged = a.state == report.Failed
	}
	a.right = judged && a.arrived == a.sent && a.worstDating < period
	return a
}

func (s *scenario) summarize(ctx context.Context) error {
	gateway := control.Client{Dir: filepath.Dir(s.configPath)}
	availability, err := gateway.Report(ctx, history.Query{Since: history.Bound{At: s.settled}})
	if err != nil {
		return err
	}
	var table strings.Builder
	const row = "%-7s  %-10s  %-12s  %-12s  %s\n"
	fmt.Fprintf(&table, "\nWhat the cloud learned:\n\n"+row, "DEVICE", "HEARTBEATS", "LONGEST WAIT", "DATED WITHIN", "VERDICTS")
	right := true
	for _, d := range s.devices {
		a := s.cloud.account(d)
		right = right && a.right
		fmt.Fprintf(&table, row, d.name, fmt.Sprintf("%d of %d", a.arrived, a.sent), words.Age(a.longestWait),
			fmt.Sprintf("%d ms", a.worstDating.Milliseconds()+1), s.paint.State(a.state, strings.Join(a.verdicts, ", then ")))
	}
	s.printing.Lock()
	defer s.printing.Unlock()
	fmt.Fprintln(s.out, table.String())
	if !right {
		return errors.New("the cloud's account is not what happened, which is a fault in Pulsegate")
	}
	fmt.Fprintf(s.out, "Every heartbeat arrived with its true time. The %s failed during the outage.\n"+
		"The hub's death was one incident, and no valve was blamed.\n\nWhose fault the gaps were, as `pulsegate report` gives it:\n\n", failing)
	view.To(s.out, s.out).Report(availability, false, true)
	return nil
}
