package command

// replays tells a replay from a retained message that was published again with the same
// payload. On MQTT 5 they look alike. A SUBSCRIBE brings one replay of each topic, so on a
// connection the first repeat is that, and any other was meant.
type replays struct {
	asked map[string]bool   // by filter
	seen  map[digest]replay // by topic
	// arriving is set until all that waited in the broker's session, and the replays behind it, have come.
	arriving bool
	// leftOver is set if an earlier connection ended before its replays had all come. They
	// wait in the session, for any topic but those that are settled.
	leftOver bool
	settled  map[digest]bool
}

// replay is what a connection has seen of a topic's retained message.
type replay uint8

const (
	replayAwaited  replay = iota
	replayPossible        // a new value has come, either as the replay or ahead of it
	replaySeen
)

// note takes a retained message that a filter selects, and reports whether a repeat would be meant.
func (r *replays) note(filter string, topic digest, news novelty) (meant bool) {
	if !r.asked[filter] { // it comes by the session's subscription, and the replay is still to come
		return !r.arriving || !r.leftOver || r.settled[topic]
	}
	before := r.seen[topic]
	meant = r.isComplete(topic)
	switch {
	case before == replayAwaited && len(r.seen) >= maxTopics:
	case news == fresh && before != replaySeen:
		r.seen[topic] = replayPossible
	default:
		r.seen[topic] = replaySeen
	}
	return meant
}

// isComplete reports whether no replay of a topic can still come.
func (r *replays) isComplete(topic digest) bool {
	if !r.arriving {
		return r.seen[topic] != replayAwaited
	}
	return r.seen[topic] == replaySeen && (!r.leftOver || r.settled[topic])
}

// complete returns the topics for which isComplete holds.
func (r *replays) complete() map[digest]bool {
	topics := map[digest]bool{}
	for topic := range r.seen {
		if r.isComplete(topic) {
			topics[topic] = true
		}
	}
	return topics
}
