// Package index finds the filters that match a topic, and caches the answers.
package index

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/edge/shrink"
)

// The cache holds the topics of a large site, and starts again when full.
const (
	cacheBytes     = 1 << 20
	cacheEntrySize = 80
)

// Index maps filters to values. It is not safe for concurrent use.
type Index[T any] struct {
	values map[string]T
	// All filters form one tree. One map holds all its branches, since a map for
	// each node would take four times the memory.
	root      node
	branches  map[branch]*node
	cache     map[string][]T
	cacheSize int
	version   uint64
	steps     int // of the last search
}

type node struct {
	keys     map[string]struct{} // of the filters that end here, beyond the first
	first    string
	children int32
	peakKeys int32
}

type branch struct {
	parent *node
	level  string
}

// Cost returns the most memory that a filter takes here, with its key.
func Cost(key string) int64 {
	const perKey, perLevel = 64, 96
	return int64(perKey + 2*len(key) + (strings.Count(key, "/")+1)*perLevel)
}

// New returns an empty index.
func New[T any]() *Index[T] {
	return &Index[T]{values: map[string]T{}, branches: map[branch]*node{}, version: 1}
}

// Get returns the value under key.
func (x *Index[T]) Get(key string) (T, bool) {
	value, ok := x.values[key]
	return value, ok
}

// Add makes filter select value. Several keys may have one filter.
func (x *Index[T]) Add(key, filter string, value T) {
	x.values[key] = value
	n := &x.root
	for level := range strings.SplitSeq(filter, "/") {
		child := x.branches[branch{n, level}]
		if child == nil {
			child = new(node)
			x.branches[branch{n, strings.Clone(level)}] = child
			n.children++
		}
		n = child
	}
	switch {
	case n.first == "":
		n.first = key
	case n.keys == nil:
		n.keys = map[string]struct{}{key: {}}
	default:
		n.keys[key] = struct{}{}
	}
	x.changed()
}

// Remove undoes Add.
func (x *Index[T]) Remove(key, filter string) {
	delete(x.values, key)
	x.remove(&x.root, key, filter)
	x.changed()
}

func (x *Index[T]) remove(parent *node, key, filter string) {
	level, rest, more := strings.Cut(filter, "/")
	n := x.branches[branch{parent, level}]
	switch {
	case more:
		x.remove(n, key, rest)
	case n.first == key:
		n.first = ""
	default:
		n.keys = shrink.Delete(n.keys, key, &n.peakKeys)
	}
	if n.first == "" && len(n.keys) == 0 && n.children == 0 {
		delete(x.branches, branch{parent, level})
		parent.children--
	}
}

func (x *Index[T]) changed() {
	x.cache, x.cacheSize = nil, 0
	x.version++
}

// Version changes whenever an answer of Match may have. It is never zero.
func (x *Index[T]) Version() uint64 { return x.version }

// Match returns the values whose filters select name, in the order of their
// keys. The caller must not change the result, nor name's bytes.
// steps is the work that it took, which filters that fail only at their last level can make large.
func (x *Index[T]) Match(name string) (found []T, steps int) {
	if len(x.values) == 0 {
		return nil, 0
	}
	if found, ok := x.cache[name]; ok {
		return found, 0
	}
	x.steps = 0
	// A leading wildcard does not see topics that start with $. [MQTT-4.7.2-1]
	keys := x.match(make([]string, 0, 8), &x.root, name, !strings.HasPrefix(name, "$"))
	slices.Sort(keys)
	found = make([]T, len(keys))
	for i, key := range keys {
		found[i] = x.values[key]
	}
	if x.cache == nil || x.cacheSize > cacheBytes {
		x.cache, x.cacheSize = map[string][]T{}, 0
	}
	x.cache[name] = found
	x.cacheSize += cacheEntrySize + len(name) + strconv.IntSize/8*len(found)
	return found, x.steps
}

func (x *Index[T]) match(keys []string, parent *node, name string, wildcards bool) []string {
	x.steps++
	level, rest, more := strings.Cut(name, "/")
	unseen := parent.children
	child := func(level string) *node { // most nodes have one, and a miss costs as much as a hit
		if unseen == 0 {
			return nil
		}
		n := x.branches[branch{parent, level}]
		if n != nil {
			unseen--
		}
		return n
	}
	var candidates [2]*node
	if wildcards {
		candidates[0] = child("+")
	}
	candidates[1] = child(level)
	if wildcards {
		keys = child("#").appendKeys(keys)
	}
	for _, n := range candidates {
		switch {
		case n == nil:
		case more:
			keys = x.match(keys, n, rest, true)
		default:
			keys = x.branches[branch{n, "#"}].appendKeys(n.appendKeys(keys)) // a/# selects a
		}
	}
	return keys
}

func (n *node) appendKeys(keys []string) []string {
	if n == nil {
		return keys
	}
	if n.first != "" {
		keys = append(keys, n.first)
	}
	for key := range n.keys {
		keys = append(keys, key)
	}
	return keys
}
