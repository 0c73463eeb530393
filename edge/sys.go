package edge

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	sysRoot     = "$SYS/broker/"
	sysInterval = 10 * time.Second // as Mosquitto's
)

// sysTopics publishes Mosquitto's counters, but only while someone subscribes.
type sysTopics struct {
	router  *router.Router
	stats   *meter
	version string
	started clock.Instant
	timer   deadline.Timer
}

// prepare brings the counters up to date for a subscriber that is about to
// be sent their retained values.
func (s *sysTopics) prepare(filter string) {
	if strings.HasPrefix(filter, "$SYS/") {
		s.refresh()
		s.router.Timers.Ensure(&s.timer, sysInterval)
	}
}

func (s *sysTopics) refresh() {
	s.stats.takeSnapshot()
	stats, wanted := s.stats.counters, false
	set := func(name, value string) {
		name = sysRoot + name
		wanted = wanted || s.router.Sessions.HasSubscribers(name)
		if !s.router.Retained.Holds(name, value) {
			// At QoS 0 and in memory, nothing goes to the store, so nothing can fail.
			_, _ = s.router.Publish(&message.Message{Topic: name, Payload: []byte(value), Retain: true}, &router.Route{Topic: name}, router.Origin{})
		}
	}
	set("version", strings.TrimSpace("pulsegate version "+s.version))
	set("uptime", fmt.Sprintf("%d seconds", s.router.Timers.Now.Sub(s.started)/time.Second))
	for _, counter := range []struct {
		name  string
		value int64
	}{
		{"clients/connected", int64(stats.Connections)},
		{"clients/active", int64(stats.Connections)},
		{"clients/disconnected", int64(stats.Sessions - stats.Connections)},
		{"clients/inactive", int64(stats.Sessions - stats.Connections)},
		{"clients/total", int64(stats.Sessions)},
		{"clients/maximum", int64(stats.mostConnections)},
		{"subscriptions/count", int64(stats.Subscriptions)},
		{"retained messages/count", int64(stats.Retained)},
		{"messages/stored", stats.Queued + int64(stats.Retained)},
		{"store/messages/count", stats.Queued + int64(stats.Retained)},
		{"store/messages/bytes", stats.QueuedBytes + stats.retainedBytes},
		{"messages/received", stats.PacketsReceived},
		{"messages/sent", stats.PacketsSent},
		{"publish/messages/received", stats.PublishesReceived},
		{"publish/messages/sent", stats.PublishesSent},
		{"publish/messages/dropped", stats.Dropped},
		{"bytes/received", stats.BytesReceived},
		{"bytes/sent", stats.BytesSent},
	} {
		set(counter.name, strconv.FormatInt(counter.value, 10))
	}
	if wanted {
		s.router.Timers.Ensure(&s.timer, sysInterval)
	}
}
