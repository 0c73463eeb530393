package aside

import (
	"cmp"
	"container/heap"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/buffer"
)

// queue is the state of one of the buffer's queues.
type queue struct {
	name    string
	device  *device
	refusal Refusal         // of its oldest message
	untried bool            // that refusal is a guess
	tried   buffer.Position // the last of the later messages that was tried
	eager   bool            // no later message has failed, so a new one starts a round
	fresh   bool            // a message has joined since its last round
	exempt  bool            // its next round need not wait for the gates

	retry     backoff.Backoff
	retryAt   time.Time // of its oldest message
	due       time.Time // of its next round
	lastRound uint64
	place     int // in the due order; negative during its round
}

func (p *Policy) open(name, deviceName string) *queue {
	d := p.devices[deviceName]
	if d == nil {
		d = &device{name: strings.Clone(deviceName), closes: gate{wait: backoff.Backoff{First: p.timing.ClosingRetry, Max: maxWait}}}
		p.devices[d.name] = d
	}
	q := &queue{name: strings.Clone(name), device: d, eager: true, retry: backoff.Backoff{First: p.timing.Retry, Max: maxWait}}
	p.queues[q.name] = q
	p.count(q, 1)
	heap.Push(&p.due, q)
	return q
}

func (p *Policy) close(q *queue) {
	delete(p.queues, q.name)
	p.count(q, -1)
	if q.device.queues == 0 {
		delete(p.devices, q.device.name)
	}
}

func (p *Policy) count(q *queue, n int) {
	q.device.queues += n
	switch {
	case IsOvertaken(q.name):
	case q.device.name == "":
		p.held[1] += n
	default:
		p.held[0] += n
	}
}

func (p *Policy) schedule(q *queue, due time.Time) {
	q.due = due
	if q.place < 0 {
		heap.Push(&p.due, q)
	} else {
		heap.Fix(&p.due, q.place)
	}
}

// dueOrder is a heap of the queues that await a round. Of those due together, the longest untried is first.
type dueOrder []*queue

func (h dueOrder) Len() int { return len(h) }

func (h dueOrder) Less(i, j int) bool {
	return cmp.Or(h[i].due.Compare(h[j].due), cmp.Compare(h[i].lastRound, h[j].lastRound)) < 0
}

func (h dueOrder) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *dueOrder) Push(item any) {
	q := item.(*queue)
	q.place, *h = len(*h), append(*h, q)
}

func (h *dueOrder) Pop() any {
	last := len(*h) - 1
	q := (*h)[last]
	q.place, (*h)[last], *h = -1, nil, (*h)[:last]
	return q
}
