package bridge

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer"
)

// filledKey holds, in the buffer's Meta table, what the last complete restoration was for.
const filledKey = "bridge/filled"

// restorer knows which verdicts and retained values must go again, to an upstream that may lack them:
// one that has lost the session, another broker, or one that new routes lead to. It outlives connections.
type restorer struct {
	store   *buffer.Store
	filled  string     // the target that has them all; empty if that is not known
	target  string     // being filled
	sources [2]*source // by lane; nil when there is nothing to do
	uploads string     // the routes by which sources were filled
	again   func()     // set if sources were begun for a broker that has since lost them, or for another
	partial bool       // a detour has left values out, so the next connection begins again
}

func (r *restorer) load() error {
	value, err := r.store.Get(buffer.Meta, filledKey)
	r.filled = string(value)
	return err
}

func (r *restorer) setFilled(target string) {
	if target != r.filled {
		r.filled = target
		remember(r.store, filledKey, []byte(target))
	}
}

// connected begins a restoration, if the broker at url needs one. One that is under way goes on first.
// Starting over on each connection could keep the backlog waiting for good.
func (r *restorer) connected(url string, sessionPresent bool, config Config, retained func() []buffer.Record) {
	uploads := fmt.Sprintf("%q", config.Routes.Uploads())
	target := fmt.Sprintf("%x", sha256.Sum256([]byte(url+" "+uploads)))[:16]
	if sessionPresent && r.filled == "" {
		r.setFilled(target) // a release that did not note it has filled it
	}
	if retained == nil || sessionPresent && !r.partial && (target == r.filled || target == r.target) {
		return
	}
	r.target, r.again = target, func() { r.begin(config.Routes, retained()) }
	if r.sources == [2]*source{} || uploads != r.uploads {
		r.uploads = uploads
		r.again()
	}
}

func (r *restorer) begin(routes *route.Table, retained []buffer.Record) {
	var values [2][]buffer.Record
	for i, record := range retained {
		lane, _ := routes.Up(record.Topic)
		lane = min(lane, record.Lane) // if its topic has gained priority, newer values take that lane
		record.Position = buffer.Position(i + 1)
		values[lane] = append(values[lane], record)
	}
	r.sources, r.again, r.partial = [2]*source{restoreSource(values[0]), restoreSource(values[1])}, nil, false
	r.noteProgress()
}

// repeat begins the restoration that was put off, if there is one and the last has ended.
func (r *restorer) repeat() (begun bool) {
	begun = r.again != nil && r.sources == [2]*source{}
	if begun {
		r.again()
	}
	return begun
}

func (r *restorer) noteProgress() {
	if r.sources == [2]*source{} && r.again == nil && !r.partial {
		r.setFilled(r.target)
		r.target = ""
	} else {
		r.setFilled("none")
	}
}

func restoreSource(records []buffer.Record) *source {
	if len(records) == 0 {
		return nil
	}
	return &source{
		restoration: rand.Uint64() | 1,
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

	streams [2]*stream
	began   time.Time
}

// send reports whether a lane's values are all through. Its backlog must wait for that, since it may have newer ones.
func (r *restoration) send(id buffer.Lane, now time.Time) (done bool) {
	from := r.restorer.sources[id]
	if from == nil {
		return true
	}
	r.began = cmp.Or(r.began, now)
	if r.streams[id] == nil {
		r.streams[id] = r.open(from)
		r.streams[id].admit = r.admit
	}
	s := r.streams[id]
	s.send(now)
	if !s.lane.atEnd || s.lane.entries.Len() > 0 {
		return false
	}
	r.restorer.sources[id], r.streams[id] = nil, nil
	r.restorer.noteProgress()
	return true
}

// admit leaves out a value that has a successor: among the dead letters or, on a topic that also comes down, at the broker.
func (r *restoration) admit(e *entry) fate {
	if r.policy.Holds(e.Topic) || e.isExpired(r.out.env.Clock) {
		return omitIt
	}
	if r.out.refuse != nil && r.out.refuse(e.upstreamTopic(), r.out.conn.Version()) != nil {
		r.restorer.partial = true
		return omitIt
	}
	if r.out.commands == nil || !r.out.commands.ComesDown(e.upstreamTopic()) {
		return sendIt
	}
	if replayed := r.began.Add(r.out.window.Timeout(0)); time.Now().Before(replayed) {
		r.out.alarm.Set(replayed)
		return deferIt
	}
	if r.out.commands.Holds(e.upstreamTopic()) {
		return omitIt
	}
	return sendIt
}
