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

// The judge remembers fewer heartbeats than this.
const memory = 48

// scoreArrivals replays recorded heartbeats as devices that connect for each.
// None of them failed, so every alarm is false.
func scoreArrivals(out io.Writer, path string) error {
	arrivals, err := readArrivals(path)
	if err != nil {
		return err
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "Device\tgaps\tmedian gap\tperiod within 2%\tdetector\tmean timeout\tfalse alarms")
	for _, name := range slices.Sorted(maps.Keys(arrivals)) {
		times := arrivals[name]
		if len(times) < 2 {
			continue
		}
		slices.Sort(times)
		gaps := make([]time.Duration, len(times)-1)
		for i := range gaps {
			gaps[i] = times[i+1].Sub(times[i])
		}
		median := slices.Sorted(slices.Values(gaps))[len(gaps)/2]
		var total time.Duration
		var judged, learned int
		for i := range gaps {
			if alarms, period := replay(times[max(0, i-memory) : i+1]); len(alarms) > 0 && alarms[len(alarms)-1] > times[i] {
				total += alarms[len(alarms)-1].Sub(times[i])
				if judged++; (period - median).Abs() <= median/50 {
					learned++
				}
			}
		}
		alarms, _ := replay(times)
		alarms = slices.DeleteFunc(alarms, func(at clock.Instant) bool { return at > times[len(times)-1] })
		fmt.Fprintf(w, "%s\t%d\t%.0f s\t%.1f%%\tPulsegate\t%.0f s\t%d\n", name, len(gaps), median.Seconds(),
			100*float64(learned)/float64(len(gaps)), total.Seconds()/float64(max(judged, 1)), len(alarms))
		for _, periods := range []float64{1.5, 2.5, 3.5, 4.5} {
			timeout := time.Duration(periods * float64(median))
			longer := slices.DeleteFunc(slices.Clone(gaps), func(gap time.Duration) bool { return gap <= timeout })
			fmt.Fprintf(w, "\t\t\t\tfixed %.1f periods\t%.0f s\t%d\n", periods, timeout.Seconds(), len(longer))
		}
	}
	return w.Flush()
}

// replay gives a new judge one device's visits, and then silence. It returns
// when the device was called failed, and the period that it last had.
func replay(visits []clock.Instant) (alarms []clock.Instant, period time.Duration) {
	judge := liveness.New(1, visits[0])
	until := func(end clock.Instant) {
		for judge.Next() < end {
			now := judge.Next()
			// A device with no address has no link to ask about.
			for _, r := range judge.Advance(nil, now).Reports {
				if v := r.Verdict; v != nil && v.State == report.Failed {
					alarms, period = append(alarms, now), time.Duration(v.PeriodMS)*time.Millisecond
				}
			}
		}
	}
	for _, at := range visits {
		until(at)
		conn := new(liveness.Conn)
		judge.Connected(conn, edge.Peer{Device: "device", ClientID: "device"}, nil, at)
		judge.Published(conn, rules.Sign{Meaning: rules.Heartbeat}, at)
		judge.Closed(conn, edge.EndedByDisconnect, at)
	}
	until(liveness.Forever)
	return alarms, period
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
