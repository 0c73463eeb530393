package command

import "crypto/sha256"

// The keys in the buffer's Meta table.
const (
	retainedKey      = "bridge/retained/"
	unconfirmedKey   = "bridge/command/"
	packetKey        = "bridge/packet/"
	missedKey        = "bridge/missed/"
	replaysOwedKey   = "bridge/replays-owed"
	echoesKey        = "bridge/echoes"
	subscriptionsKey = "bridge/subscriptions"
)

const (
	maxTopics = 1 << 16 // also of unconfirmed messages
	// Only packets whose acknowledgement may be lost matter, and brokers keep far fewer in flight.
	maxPackets = 4096
)

// digest stands for a topic, or for a topic and a payload.
type digest [12]byte

func digestOf(topic string, payload []byte) digest {
	hash := sha256.New()
	hash.Write([]byte(topic + "\x00"))
	hash.Write(payload)
	return digest(hash.Sum(nil))
}

// novelty is what a message adds to what was known.
type novelty uint8

const (
	fresh     novelty = iota // subscribers have not had it
	confirmed                // they have, but it was not known to be retained
	repeated
)

// history remembers, across restarts, what subscribers have had. A broker replays its retained
// messages at each SUBSCRIBE, and sends a packet again if it missed the acknowledgement.
// Its methods gather their writes, for take.
type history struct {
	// retained holds, by topic, the broker's retained message.
	retained table
	// unconfirmed holds the messages that may be the retained one of their topic: those that
	// came live over MQTT 3.1.1, which hides the flag, and our own that await PUBACK.
	unconfirmed table
	// packets holds, by packet identifier, the last messages that came at QoS 1.
	packets table

	count  uint64 // numbers the rows of all three in the order of events
	writes []write
}

func newHistory() *history {
	h := &history{}
	h.retained.init(retainedKey, maxTopics, &h.writes)
	h.unconfirmed.init(unconfirmedKey, maxTopics, &h.writes)
	h.packets.init(packetKey, maxPackets, &h.writes)
	return h
}

func (h *history) tables() []*table { return []*table{&h.retained, &h.unconfirmed, &h.packets} }

func (h *history) next() uint64 {
	h.count++
	return h.count
}

// take returns the writes since the last call.
func (h *history) take() (writes []write) {
	writes, h.writes = h.writes, nil
	return writes
}

func packetOf(id uint16) digest { return digest{byte(id >> 8), byte(id)} }

// resent notes a packet, and reports whether it is the repeat of one that was taken.
func (h *history) resent(id uint16, duplicate bool, message digest) bool {
	key := packetOf(id)
	last, known := h.packets.rows[key]
	h.packets.put(key, row{number: h.next(), message: message})
	return duplicate && known && last.message == message
}

// mayBeRetained notes a message whose fate at the broker is not known, and returns its number.
func (h *history) mayBeRetained(message digest, own bool) uint64 {
	h.unconfirmed.put(message, row{number: h.next(), own: own})
	return h.count
}

// isRetained notes that message is the broker's retained one on topic.
func (h *history) isRetained(topic, message digest) novelty {
	last := h.retained.rows[topic]
	candidate := h.unconfirmed.rows[message]
	result := fresh
	switch {
	case last.message == message, candidate.number > last.number && candidate.own:
		result = repeated
	case candidate.number > last.number:
		result = confirmed
	}
	if last.message != message || candidate.number > last.number {
		h.settle(topic, message, h.next())
	}
	return result
}

// settle sets a topic's retained message as of an event. What was unconfirmed on the topic before that no longer counts.
func (h *history) settle(topic, message digest, number uint64) {
	h.retained.put(topic, row{number: number, message: message})
	if h.unconfirmed.rows[message].number <= number {
		h.unconfirmed.remove(message)
	}
}

// cleared forgets a topic's retained message. If that is not certain, a replay can still confirm it.
func (h *history) cleared(topic digest, certain bool) {
	last, known := h.retained.rows[topic]
	h.retained.remove(topic)
	if known && !certain {
		h.mayBeRetained(last.message, false)
	}
}
