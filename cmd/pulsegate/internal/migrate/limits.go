package migrate

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/edge"
)

const (
	// message_size_limit counts the payload, and max_message the topic and properties too.
	packetHeadroom = 1 << 10
	largestPacket  = 256 << 20
	smallestPacket = 64
	// Mosquitto allows 200 slashes.
	topicLevels = 201

	day            = 24 * time.Hour
	longestAbsence = 3650 * day
)

func (m *migration) limits(listeners []*listener) {
	global := m.source.Global
	m.out.table("[limits]")
	maxMessage := m.maxMessage()
	m.out.set("max_message", config.Size(maxMessage).String())
	m.out.setNumber("max_connections", min(m.maxConnections(listeners), math.MaxInt32))
	queued := m.number(global, "max_queued_messages")
	if queued <= 0 && global["max_queued_messages"] != nil {
		queued = math.MaxInt32
	}
	m.out.setNumber("max_queued", min(queued, math.MaxInt32))
	if bytes := m.number(global, "max_queued_bytes"); bytes > 0 {
		m.out.set("max_queued_bytes", config.Size(min(max(bytes, smallestPacket), 1<<30)).String())
	}
	m.out.setNumber("max_topic_levels", topicLevels)
	m.out.set("session_expiry", config.Duration(m.sessionExpiry()).String())
	m.makeRoomForRetained(maxMessage)
}

// The copied messages are all charged to one owner, which may have only a part
// of each limit. These leave it room to spare.
const (
	retainedOverhead = 400 // bytes for each message
	retainedRoom     = 2
	memoryRoom       = 6
	diskRoom         = 32
)

// makeRoomForRetained raises the limits that the copied messages would not fit.
func (m *migration) makeRoomForRetained(maxMessage int64) {
	var size int64
	for _, r := range m.Retained {
		size += int64(2*len(r.Topic) + len(r.Payload) + retainedOverhead)
	}
	size = (size>>20 + 1) << 20
	defaults := edge.Limits{MaxMessage: int(maxMessage)}.WithDefaults()
	raise := func(key string, needed, present int64) {
		if needed > present {
			m.out.set(key, config.Size(needed).String())
			m.note("To hold the retained messages, %s is raised to %s. If the box cannot spare that, clear old ones in Mosquitto and migrate again.", key, config.Size(needed))
		}
	}
	if count := retainedRoom * len(m.Retained); count > defaults.MaxRetained {
		m.out.setNumber("max_retained", int64(count))
	}
	raise("max_retained_bytes", retainedRoom*size, int64(defaults.MaxRetainedBytes))
	raise("memory", memoryRoom*size, defaults.Memory)
	m.out.table("[buffer]")
	raise("max_size", diskRoom*size, buffer.DefaultMaxSize)
}

// suitableMessage is the most that does not raise this box's limits.memory, in
// whole MiB. Mosquitto takes all that MQTT can frame, which no small box can hold.
func suitableMessage() int64 {
	return max(edge.Limits{}.WithDefaults().Memory/edge.MemoryPerMessage>>20, 1) << 20
}

func (m *migration) maxMessage() int64 {
	global := m.source.Global
	size := m.number(global, "max_packet_size")
	payload := m.number(global, "message_size_limit")
	switch {
	case payload > 0 && (size <= 0 || payload+packetHeadroom < size):
		size = payload + packetHeadroom
		m.note("%s becomes max_message, which counts the topic too, so it is 1 KiB more. A client that exceeds it is disconnected.", global["message_size_limit"])
	case size <= 0:
		size = suitableMessage()
		m.note("Mosquitto has no bound on a packet here, and max_message is now %s. Raise it if a device sends more.", config.Size(size))
	}
	size = min(max(size, smallestPacket), largestPacket)
	if size > suitableMessage() {
		m.note("With a max_message of %s, clients may take %s of memory. Lower it if the box has less to spare.", config.Size(size), config.Size(edge.MemoryPerMessage*size))
	}
	return size
}

// maxConnections is zero if there is no bound over all listeners.
func (m *migration) maxConnections(listeners []*listener) (total int64) {
	bounded := 0
	for _, l := range listeners {
		if most := m.number(l.options, "max_connections"); most > 0 {
			total, bounded = total+most, bounded+1
		}
	}
	for _, l := range listeners {
		if len(listeners) > 1 && m.number(l.options, "max_connections") > 0 {
			m.notCarried(l.options["max_connections"], "limits.max_connections counts over all listeners")
		}
	}
	if bounded < len(listeners) {
		total = 0
	}
	overall := m.number(m.source.Global, "global_max_connections")
	if overall > 0 && (total == 0 || overall < total) {
		return overall
	}
	return total
}

var expiryUnits = map[byte]time.Duration{'s': time.Second, 'h': time.Hour, 'd': day, 'w': 7 * day, 'm': 30 * day, 'y': 365 * day}

func (m *migration) sessionExpiry() time.Duration {
	const option = "persistent_client_expiration"
	text := m.word(m.source.Global, option)
	if text == "" {
		return longestAbsence
	}
	count, err := strconv.ParseUint(text[:len(text)-1], 10, 32)
	unit := expiryUnits[text[len(text)-1]]
	if err != nil || count == 0 || unit == 0 {
		m.check(fmt.Errorf("%s: it takes a number and one of h, d, w, m or y", m.source.Global[option]))
		return longestAbsence
	}
	return min(time.Duration(count), longestAbsence/unit) * unit
}
