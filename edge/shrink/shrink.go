// Package shrink frees the room that a map or a slice keeps after it has emptied.
// A client is charged for what it holds now, so that room would be charged to nobody.
package shrink

import "maps"

// So few entries take less than the thing that holds them is charged.
const few = 8

// Delete removes key, and returns m or a smaller copy of it. peak is its own note
// of how large m has been.
func Delete[K comparable, V any](m map[K]V, key K, peak *int32) map[K]V {
	*peak = max(*peak, int32(len(m)))
	delete(m, key)
	if *peak <= few || len(m) > int(*peak/4) {
		return m
	}
	*peak = 0
	return maps.Collect(maps.All(m)) // Clone would keep the room
}

// Slice returns s, or a smaller copy of it.
func Slice[T any](s []T) []T {
	if cap(s) <= few || len(s) > cap(s)/4 {
		return s
	}
	return append([]T(nil), s...)
}
