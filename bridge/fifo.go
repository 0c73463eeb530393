package bridge

import "slices"

// A queue that a backlog grew beyond this many items gives its memory back once it is empty.
const keptItems = 1024

// fifo is a queue whose items keep their number as earlier ones leave.
type fifo[T any] struct {
	store []T
	head  int
	first uint64 // the number of store[head]
}

// items is valid until the next push or pop.
func (f *fifo[T]) items() []T { return f.store[f.head:] }

func (f *fifo[T]) len() int            { return len(f.store) - f.head }
func (f *fifo[T]) end() uint64         { return f.first + uint64(f.len()) }
func (f *fifo[T]) at(number uint64) *T { return &f.store[f.head+int(number-f.first)] }

func (f *fifo[T]) push(item T) {
	if len(f.store) == cap(f.store) && f.head > len(f.store)/4 {
		n := copy(f.store, f.items())
		clear(f.store[n:])
		f.store, f.head = f.store[:n], 0
	}
	f.store = append(f.store, item)
}

// remove takes items out of the middle. Those behind them get new numbers.
func (f *fifo[T]) remove(number uint64, count int) {
	i := f.head + int(number-f.first)
	f.store = slices.Delete(f.store, i, i+count)
}

func (f *fifo[T]) pop() {
	clear(f.store[f.head : f.head+1])
	f.head, f.first = f.head+1, f.first+1
	if f.len() == 0 {
		if f.store, f.head = f.store[:0], 0; cap(f.store) > keptItems {
			f.store = nil
		}
	}
}
