// Package fifo is a first-in, first-out queue that reuses its memory.
package fifo

import "slices"

// Queue holds items in order. The zero Queue is empty.
type Queue[T any] struct {
	items []T
	head  int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// Cap returns the number of items that it has room for.
func (q *Queue[T]) Cap() int { return cap(q.items) }

// Items returns the items, oldest first. It is valid until the queue changes.
func (q *Queue[T]) Items() []T { return q.items[q.head:] }

// Front returns the oldest item. The queue must not be empty.
func (q *Queue[T]) Front() *T { return &q.items[q.head] }

// Push adds item as the newest.
func (q *Queue[T]) Push(item T) {
	if len(q.items) == cap(q.items) && q.head > 0 {
		if q.head < len(q.items)/2 {
			q.items = q.items[q.head:] // append moves it, without the gap
		} else {
			q.items = slices.Delete(q.items, 0, q.head)
		}
		q.head = 0
	}
	q.items = append(q.items, item)
}

// PushFront adds item as the oldest.
func (q *Queue[T]) PushFront(item T) {
	if q.head == 0 {
		q.head = len(q.items)/8 + 1
		q.items = append(make([]T, q.head, q.head+len(q.items)), q.items...)
	}
	q.head--
	q.items[q.head] = item
}

// Pop removes and returns the oldest item. The queue must not be empty.
func (q *Queue[T]) Pop() T { return q.Remove(0) }

// Remove takes out Items()[i], in time that grows with i.
func (q *Queue[T]) Remove(i int) T {
	items := q.Items()
	item := items[i]
	if i > 0 {
		copy(items[1:], items[:i])
	}
	var zero T
	items[0] = zero
	q.head++
	if q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
		if cap(q.items) > keptItems {
			q.items = nil
		}
	}
	return item
}

// Cut takes out count items from Items()[i] on, in time that grows with those behind them.
func (q *Queue[T]) Cut(i, count int) { q.items = slices.Delete(q.items, q.head+i, q.head+i+count) }

// An empty queue keeps room for an ordinary burst, but not for a backlog.
const keptItems = 2048

// Shrink frees the room that the queue does not use.
func (q *Queue[T]) Shrink() {
	if q.Len() < cap(q.items)/2 {
		q.items, q.head = append([]T(nil), q.Items()...), 0
	}
}

// Compact is Shrink for a queue that is one of thousands. It is cheap enough to
// call after each Pop, and leaves room for a few items.
func (q *Queue[T]) Compact() {
	const few = 32
	if cap(q.items) > few && q.Len() < cap(q.items)/4 {
		q.Shrink()
	}
}
