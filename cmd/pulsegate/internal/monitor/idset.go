package monitor

import (
	"slices"
	"sort"
	"strconv"
	"strings"
)

// A gateway starts two streams each time it starts, and resends only what was
// in flight, so few are ever open at once.
const maxStreams = 32

// messageID is <stream>:<n>.
type messageID struct {
	stream string
	n      uint64
}

func parseID(text string) (messageID, bool) {
	stream, digits, _ := strings.Cut(text, ":")
	n, err := strconv.ParseUint(digits, 10, 64)
	return messageID{stream, n}, err == nil
}

// idSet is a set of ids, with the stream that was last added to at its end. The
// highest id alone would not do: a message that the broker refused at first
// comes after higher ones.
type idSet []stream

type stream struct {
	Name string      `json:"stream"`
	Runs [][2]uint64 `json:"runs"` // first and last n, in order and apart
}

func (s idSet) find(name string) int {
	return slices.IndexFunc(s, func(st stream) bool { return st.Name == name })
}

// reaching returns the first run that ends at n or later.
func (st *stream) reaching(n uint64) int {
	return sort.Search(len(st.Runs), func(i int) bool { return st.Runs[i][1] >= n })
}

func (s idSet) has(id messageID) bool {
	at := s.find(id.stream)
	if at < 0 {
		return false
	}
	i := s[at].reaching(id.n)
	return i < len(s[at].Runs) && s[at].Runs[i][0] <= id.n
}

// add takes an id that the set does not have.
func (s *idSet) add(id messageID) {
	st := stream{Name: id.stream}
	if at := s.find(id.stream); at >= 0 {
		st = (*s)[at]
		*s = slices.Delete(*s, at, at+1)
	}
	from := st.reaching(id.n)
	to, run := from, [2]uint64{id.n, id.n}
	if to < len(st.Runs) && st.Runs[to][0] == id.n+1 {
		run[1], to = st.Runs[to][1], to+1
	}
	if from > 0 && st.Runs[from-1][1] == id.n-1 {
		run[0], from = st.Runs[from-1][0], from-1
	}
	st.Runs = slices.Replace(st.Runs, from, to, run)
	*s = append(slices.Delete(*s, 0, max(len(*s)-maxStreams+1, 0)), st)
}

// trim forgets all but the latest runs. That can cost a duplicate, never a loss.
func (s idSet) trim(runs int) {
	for i := range slices.Backward(s) {
		s[i].Runs = slices.Delete(s[i].Runs, 0, max(len(s[i].Runs)-runs, 0))
		runs -= len(s[i].Runs)
	}
}
