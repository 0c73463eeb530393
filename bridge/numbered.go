package bridge

import "github.com/pulsegate/pulsegate/buffer/fifo"

// numbered is a queue whose items keep their number as earlier ones leave.
type numbered[T any] struct {
	queue fifo.Queue[T]
	first uint64 // the number of the oldest
}

// items is valid until the next push or pop.
func (n *numbered[T]) items() []T { return n.queue.Items() }

func (n *numbered[T]) len() int            { return n.queue.Len() }
func (n *numbered[T]) end() uint64         { return n.first + uint64(n.len()) }
func (n *numbered[T]) at(number uint64) *T { return &n.items()[number-n.first] }
func (n *numbered[T]) push(item T)         { n.queue.Push(item) }

// remove takes items out of the middle. Those behind them get new numbers.
func (n *numbered[T]) remove(number uint64, count int) { n.queue.Cut(int(number-n.first), count) }

func (n *numbered[T]) pop() {
	n.queue.Pop()
	n.first++
}
