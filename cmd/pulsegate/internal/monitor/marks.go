package monitor

import (
	"slices"
	"strconv"
	"strings"
)

// A gateway starts two streams each time it starts, and resends only what was
// in flight, so few are ever open at once.
const maxMarks = 32

// mark is a message id, <stream>:<n>.
type mark struct {
	Stream string `json:"stream"`
	N      uint64 `json:"n"`
}

func parseMark(id string) (mark, bool) {
	stream, digits, _ := strings.Cut(id, ":")
	n, err := strconv.ParseUint(digits, 10, 64)
	return mark{stream, n}, err == nil
}

// marks are the highest ids seen on one topic, for the latest streams. MQTT
// keeps a topic in order, so an id that is no higher is a resend.
type marks []mark

func (m marks) covers(id mark) bool {
	return slices.ContainsFunc(m, func(seen mark) bool { return seen.Stream == id.Stream && id.N <= seen.N })
}

func (m *marks) raise(id mark) {
	*m = append(slices.DeleteFunc(*m, func(seen mark) bool { return seen.Stream == id.Stream }), id)
	*m = slices.Delete(*m, 0, max(len(*m)-maxMarks, 0))
}
