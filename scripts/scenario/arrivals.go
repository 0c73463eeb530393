package main

import (
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// scoreArrivals replays recorded heartbeats as devices that connect for each.
// None of them failed, so every alarm is false.
func scoreArrivals(out io.Writer, path string) error {
	arrivals, err := readArrivals(path)
	if err != nil {
		return err
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "Device\tgaps\tmedian gap\tdetector\tmean timeout\tfalse alarms")
	var all replayed
	for _, name := range slices.Sorted(maps.Keys(arrivals)) {
		if times := slices.Sorted(slices.Values(arrivals[name])); len(times) >= 2 {
			r := replay(times)
			r.print(w, name)
			all = replayed{append(all.gaps, r.gaps...), append(all.timeouts, r.timeouts...), all.alarms + r.alarms}
		}
	}
	if len(arrivals) > 1 && len(all.gaps) > 0 {
		all.print(w, "all")
	}
	return w.Flush()
}

// replayed is what a judge made of some heartbeats.
type replayed struct {
	gaps     []time.Duration
	timeouts []time.Duration // that it had at the start of each gap, once it knew a period
	alarms   int
}

func replay(visits []clock.Instant) (r replayed) {
	const name = "device"
	judge := liveness.New(1, visits[0])
	for i, at := range visits {
		for judge.Next() < at {
			// A device with no address has no link to ask about.
			for _, told := range judge.Advance(nil, judge.Next()).Reports {
				if told.Verdict != nil && told.Verdict.State == report.Failed {
					r.alarms++
				}
			}
		}
		conn := new(liveness.Conn)
		judge.Connected(conn, edge.Peer{Device: name, ClientID: name}, nil, at)
		judge.Published(conn, rules.Sign{Meaning: rules.Heartbeat}, at)
		judge.Closed(conn, edge.EndedByDisconnect, at)
		if i > 0 {
			r.gaps = append(r.gaps, at.Sub(visits[i-1]))
		}
		if timeout := judge.Timeout(name); timeout != 0 {
			r.timeouts = append(r.timeouts, timeout)
		}
	}
	return r
}

// print compares the judge with fixed timeouts. The last of them is as slow as
// the judge, so if any beats it on both counts, that one has fewer alarms.
func (r replayed) print(w io.Writer, name string) {
	gaps := slices.Sorted(slices.Values(r.gaps))
	median := gaps[len(gaps)/2].Seconds()
	var mean float64
	for _, timeout := range r.timeouts {
		mean += timeout.Seconds() / float64(len(r.timeouts))
	}
	fmt.Fprintf(w, "%s\t%d\t%.0f s\tPulsegate\t%.0f s\t%d\n", name, len(gaps), median, mean, r.alarms)
	fixed := func(title string, seconds float64) {
		within, _ := slices.BinarySearch(gaps, time.Duration(seconds*float64(time.Second))+1)
		fmt.Fprintf(w, "\t\t\t%s\t%.0f s\t%d\n", title, seconds, len(gaps)-within)
	}
	for _, periods := range []float64{1.5, 2.5, 3.5, 4.5} {
		fixed(fmt.Sprintf("fixed %.1f periods", periods), periods*median)
	}
	fixed("fixed, as slow as Pulsegate", mean)
}

func readArrivals(path string) (map[string][]clock.Instant, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	records, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if len(records) < 2 || len(records[0]) < 2 || records[0][0] != "arrival_ms" {
		return nil, fmt.Errorf("%s: want the heading arrival_ms,device and then one heartbeat a line", path)
	}
	arrivals := map[string][]clock.Instant{}
	for i, record := range records[1:] {
		ms, err := strconv.ParseInt(record[0], 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+2, err)
		}
		arrivals[record[1]] = append(arrivals[record[1]], clock.Instant(time.Duration(ms)*time.Millisecond))
	}
	return arrivals, nil
}
