package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// shortlist keeps the first few of many items, without sorting or holding them all.
type shortlist[T any] struct {
	size    int
	compare func(a, b T) int
	offered int
	items   []T
	cut     bool // items[size-1] is the last that could still be among the first
}

func (s *shortlist[T]) offer(item T) {
	s.offered++
	if s.cut && s.compare(item, s.items[s.size-1]) >= 0 {
		return
	}
	s.items = append(s.items, item)
	if len(s.items) == 2*s.size {
		s.items, s.cut = s.sorted(), true
	}
}

func (s *shortlist[T]) sorted() []T {
	slices.SortFunc(s.items, s.compare)
	return s.items[:min(len(s.items), s.size)]
}

// urgency puts trouble first. Late ranks with online, or rows would jump about.
func urgency(state report.State) int {
	switch state {
	case report.Failed:
		return 0
	case report.Unreachable:
		return 1
	case report.Unknown:
		return 2
	case report.Left:
		return 4
	}
	return 3
}

func compareDevices(a, b Verdict) int {
	if order := urgency(a.State) - urgency(b.State); order != 0 {
		return order
	}
	if a.Gateway != b.Gateway {
		return compareNames(a.Gateway, b.Gateway)
	}
	return compareNames(a.Device, b.Device)
}

// compareRows puts the most time lost first, where that has been looked up.
func compareRows(a, b deviceRow) int {
	if a.lost != b.lost {
		return cmp.Compare(b.lost, a.lost)
	}
	return compareDevices(a.Verdict, b.Verdict)
}

func gatewayUrgency(g gatewayRow) int {
	switch {
	case isOutage(g.Uplink):
		return 0
	case len(g.Warnings) > 0 || g.Devices[report.Failed]+g.Devices[report.Unreachable] > 0:
		return 1
	}
	return 2
}

// compareNames puts plc-2 before plc-10.
func compareNames(a, b string) int {
	aStem, bStem := strings.TrimRightFunc(a, isDigit), strings.TrimRightFunc(b, isDigit)
	return cmp.Or(strings.Compare(aStem, bStem), len(a)-len(b), strings.Compare(a, b))
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }
