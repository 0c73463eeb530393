package bridge

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/buffer"
)

// filledKey holds, in the buffer's Meta table, what the last complete restoration was for.
const filledKey = "bridge/filled"

// restorer sends the verdicts and the devices' retained values again, to an upstream that may lack
// them: one that has lost the session, another broker, or one that new routes lead to. It outlives connections.
type restorer struct {
	deps   Deps
	filled string // the target that has them all; empty if that is not known
	target string // being filled

	sources [2]*source // verdicts, and the devices' values; nil when there is nothing to do
	// replaced holds the topics for which the backlog has had a retained message since.
	replaced map[string]bool
}

func (r *restorer) load() error {
	return r.deps.Store.Scan(buffer.Meta, func(key string, value []byte) error {
		if key == filledKey {
			r.filled = string(value)
		}
		return nil
	})
}

func (r *restorer) setFilled(target string) {
	if target != r.filled {
		r.filled = target
		var change buffer.Change
		change.Put(buffer.Meta, filledKey, []byte(target))
		_, _ = r.deps.Store.Submit(&change) // the store keeps and retries a change that appends nothing
	}
}

// connected begins a restoration, if the broker at url needs one.
func (r *restorer) connected(url string, sessionPresent bool, config Config) {
	target := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q", url, config.Routes.Uploads())))[:16]
	if sessionPresent && r.filled == "" {
		r.setFilled(target) // a release that did not note it has filled it
	}
	if r.deps.Retained == nil || sessionPresent && (target == r.filled || target == r.target) {
		return
	}
	var values [2][]buffer.Record
	stream := rand.Uint64()
	for i, record := range r.deps.Retained() {
		lane, routed := config.Routes.Up(record.Topic)
		record.ID, record.Position, record.Lane = cmp.Or(record.ID, buffer.ID{Stream: stream, N: uint64(i + 1)}), buffer.Position(i+1), lane
		if record.Own {
			record.Lane = buffer.Priority
			values[0] = append(values[0], record)
		} else if routed {
			values[1] = append(values[1], record)
		}
	}
	r.target, r.replaced, r.sources = target, map[string]bool{}, [2]*source{restoreSource(values[0]), restoreSource(values[1])}
	if len(values[0])+len(values[1]) == 0 {
		r.finish()
	} else {
		r.setFilled("none")
	}
}

func (r *restorer) finish() {
	r.setFilled(r.target)
	r.target, r.replaced, r.sources = "", nil, [2]*source{}
}

// noteSent is told of each record of the backlog, and of the set-aside queues, that goes up.
func (r *restorer) noteSent(e *entry) {
	if r.replaced != nil && e.Retain {
		r.replaced[strings.Clone(e.Topic)] = true
	}
}

func restoreSource(records []buffer.Record) *source {
	return &source{
		open: func() func([]buffer.Record) (int, error) {
			rest := records
			return func(dst []buffer.Record) (int, error) {
				n := copy(dst, rest)
				rest = rest[n:]
				return n, nil
			}
		},
		remove: func(through buffer.Position) {
			for len(records) > 0 && records[0].Position <= through {
				records = records[1:]
			}
		},
	}
}

// restoration sends a restorer's values on one connection.
type restoration struct {
	restorer *restorer
	out      *publisher
	policy   *aside.Policy
	open     func(*source) *stream
	backlog  [2]*stream

	streams [2]*stream
	began   time.Time
}

// send sends retained values again, once the backlog up to their lane is on its way with any newer ones.
func (r *restoration) send(id buffer.Lane, now time.Time) (yield bool) {
	from := r.restorer.sources[id]
	halted := r.streams[id] != nil && r.streams[id].lane.halted
	if from == nil || !halted && slices.ContainsFunc(r.backlog[:id+1], func(s *stream) bool { l := s.lane; return !l.atEnd || l.halted || l.next < l.entries.End() }) {
		return true
	}
	r.began = cmp.Or(r.began, now)
	if replayed := r.began.Add(r.out.window.Timeout(0)); id == buffer.Normal && r.out.commands != nil && now.Before(replayed) {
		r.out.alarm.Set(replayed) // the broker may have a newer value of a topic that also comes down
		return true
	}
	if r.streams[id] == nil {
		r.streams[id] = r.open(from)
		r.streams[id].omits = r.isReplaced
	}
	yield = r.streams[id].send(now)
	if !slices.ContainsFunc(r.streams[:], func(s *stream) bool { return s == nil || !s.lane.atEnd || s.lane.entries.Len() > 0 }) {
		r.restorer.finish()
	}
	return yield
}

// isReplaced reports whether a value has a successor, here or upstream.
func (r *restoration) isReplaced(e *entry) bool {
	return r.restorer.replaced[e.Topic] || r.policy.Holds(e.Topic) || e.isExpired(r.restorer.deps.Clock) ||
		r.out.commands != nil && e.route != nil && r.out.commands.Holds(e.upstreamTopic())
}
