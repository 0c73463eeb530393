package fifo

// Numbered is a queue whose items keep their number as earlier ones leave.
type Numbered[T any] struct {
	Queue[T]
	First uint64 // the number of the oldest
}

// End returns the number that the next item gets.
func (n *Numbered[T]) End() uint64 { return n.First + uint64(n.Len()) }

// At returns the item with this number. It is valid until the queue changes.
func (n *Numbered[T]) At(number uint64) *T { return &n.Items()[number-n.First] }

// Pop removes the oldest item.
func (n *Numbered[T]) Pop() {
	n.Queue.Pop()
	n.First++
}
