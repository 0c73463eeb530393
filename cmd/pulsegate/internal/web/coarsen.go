package web

import "github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"

// A timeline is drawn in about this many parts at most, however much happened.
const resolution = 200

// mark is a stretch as it is drawn.
type mark struct {
	history.Stretch
	Merged bool `json:"merged,omitempty"` // it stands for several, and has the label of the worst
}

// severity says which of two stretches shows when they share a place. Nothing is hidden behind green.
var severity = map[history.Owner]int{
	history.Left: 1, history.Unknown: 2, history.Maintenance: 3, history.Gateway: 4, history.Network: 5, history.Device: 6,
}

// coarsen merges the stretches that are too short to be drawn apart.
func coarsen(stretches []history.Stretch) []mark {
	marks := []mark{}
	var width int64
	if len(stretches) > resolution {
		width = (stretches[len(stretches)-1].To - stretches[0].From) / resolution
	}
	for _, s := range stretches {
		if len(marks) == 0 || s.To-marks[len(marks)-1].From > width {
			marks = append(marks, mark{Stretch: s})
			continue
		}
		last := &marks[len(marks)-1]
		last.To, last.Merged = s.To, true
		if severity[s.Owner] > severity[last.Owner] {
			last.Label = s.Label
		}
	}
	return marks
}

// peaks keeps, of the points of a curve that are too close to be drawn apart, the highest and the last.
func peaks(curve [][2]int64, span int64) [][2]int64 {
	kept := [][2]int64{}
	for len(curve) > 0 {
		peak, run := curve[0], 1
		for ; run < len(curve) && curve[run][0]-peak[0] < span/resolution; run++ {
			peak[1] = max(peak[1], curve[run][1])
		}
		kept = append(kept, peak)
		if last := curve[run-1]; last[1] != peak[1] {
			kept = append(kept, last)
		}
		curve = curve[run:]
	}
	return kept
}
