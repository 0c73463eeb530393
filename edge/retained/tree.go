package retained

import "strings"

// Tree maps topic names to values. The zero Tree is empty. mochi's lookup is not
// used: it misses a for a/#, and shows $a to #.
type Tree[T any] struct {
	value    *T
	children map[string]*Tree[T]
}

// Get returns the value at name, or nil.
func (t *Tree[T]) Get(name string) *T {
	for level := range strings.SplitSeq(name, "/") {
		if t = t.children[level]; t == nil {
			return nil
		}
	}
	return t.value
}

// Set puts value at name.
func (t *Tree[T]) Set(name string, value *T) {
	for level := range strings.SplitSeq(name, "/") {
		child := t.children[level]
		if child == nil {
			if t.children == nil {
				t.children = map[string]*Tree[T]{}
			}
			child = &Tree[T]{}
			t.children[strings.Clone(level)] = child
		}
		t = child
	}
	t.value = value
}

// Delete removes the value at name, and the branches that only led there.
func (t *Tree[T]) Delete(name string) {
	level, rest, more := strings.Cut(name, "/")
	child := t.children[level]
	switch {
	case child == nil:
		return
	case more:
		child.Delete(rest)
	default:
		child.value = nil
	}
	if child.value == nil && len(child.children) == 0 {
		delete(t.children, level)
	}
}

// Match returns the values whose names filter selects, in no order, and
// how many branches it looked at.
func (t *Tree[T]) Match(filter string) (found []*T, visited int) {
	found = t.match(nil, filter, true, &visited)
	return found, visited
}

func (t *Tree[T]) match(found []*T, filter string, top bool, visited *int) []*T {
	level, rest, more := strings.Cut(filter, "/")
	visit := func(child *Tree[T]) {
		*visited++
		switch {
		case level == "#":
			found = child.match(found, "#", false, visited)
		case more:
			found = child.match(found, rest, false, visited)
		case child.value != nil:
			found = append(found, child.value)
		}
	}
	if level != "+" && level != "#" {
		if child := t.children[level]; child != nil {
			visit(child)
		}
		return found
	}
	if level == "#" && t.value != nil {
		found = append(found, t.value) // a/# selects a
	}
	for name, child := range t.children {
		if !top || !strings.HasPrefix(name, "$") {
			visit(child)
		}
	}
	return found
}
