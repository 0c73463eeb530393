// Package index finds the filters that match a topic. It stands on mochi's
// TopicsIndex, used so that its matching is exact, and caches the answers.
package index

import (
	"slices"
	"strconv"
	"strings"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
)

// The cache holds the topics of a large site, and starts again when full.
const (
	cacheBytes     = 4 << 20
	cacheEntrySize = 80
)

// Index maps filters to values. It is not safe for concurrent use.
type Index[T any] struct {
	tree      *mqtt.TopicsIndex
	values    map[string]T
	cache     map[string][]T
	cacheSize int
	version   uint64
}

// New returns an empty index.
func New[T any]() *Index[T] {
	return &Index[T]{tree: mqtt.NewTopicsIndex(), values: map[string]T{}, version: 1}
}

// Get returns the value under key.
func (x *Index[T]) Get(key string) (T, bool) {
	value, ok := x.values[key]
	return value, ok
}

// Add makes filter select value. Several keys may have one filter.
func (x *Index[T]) Add(key, filter string, value T) {
	x.values[key] = value
	for _, path := range paths(filter) {
		x.tree.Subscribe(key, packets.Subscription{Filter: path})
	}
	x.changed()
}

// Remove undoes Add.
func (x *Index[T]) Remove(key, filter string) {
	delete(x.values, key)
	for _, path := range paths(filter) {
		x.tree.Unsubscribe(path, key)
	}
	x.changed()
}

func (x *Index[T]) changed() {
	x.cache, x.cacheSize = nil, 0
	x.version++
}

// Version changes whenever an answer of Match may have. It is never zero.
func (x *Index[T]) Version() uint64 { return x.version }

// Match returns the values whose filters select name, in the order of their
// keys. The caller must not change the result, nor name's bytes.
func (x *Index[T]) Match(name string) []T {
	if len(x.values) == 0 {
		return nil
	}
	if found, ok := x.cache[name]; ok {
		return found
	}
	matched := x.tree.Subscribers(branch(name) + name).Subscriptions
	keys := make([]string, 0, len(matched))
	for key := range matched {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	found := make([]T, len(keys))
	for i, key := range keys {
		found[i] = x.values[key]
	}
	if x.cache == nil || x.cacheSize > cacheBytes {
		x.cache, x.cacheSize = map[string][]T{}, 0
	}
	x.cache[name] = found
	x.cacheSize += cacheEntrySize + len(name) + strconv.IntSize/8*len(found)
	return found
}

// paths returns where filter stands in the tree. mochi's gate/+/# misses gate/a,
// so a filter that ends in # also stands at its parent.
func paths(filter string) []string {
	path := branch(filter) + filter
	if parent, ok := strings.CutSuffix(path, "/#"); ok && filter != "#" {
		return []string{path, parent}
	}
	return []string{path}
}

// branch keeps topics that start with $ apart, where no leading wildcard sees
// them, and keeps mochi from reading $share, or $SHARE, in its own way.
func branch(name string) string {
	if strings.HasPrefix(name, "$") {
		return "hidden/"
	}
	return "open/"
}
