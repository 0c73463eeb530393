package tlspsk

// InputMemory returns the memory that c holds for input that is yet to be read. It
// must not be called alongside Read.
func (c *Conn) InputMemory() int {
	if c.inbox == nil {
		return cap(c.messages)
	}
	return cap(c.messages) + cap(c.inbox.data)
}
