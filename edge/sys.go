package edge

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	sysRoot     = "$SYS/broker/"
	sysInterval = 10 * time.Second // as Mosquitto's
)

// sysTopics publishes Mosquitto's counters, but only while someone subscribes.
type sysTopics struct {
	started         clock.Instant
	timer           deadline.Timer
	mostConnections int
}

// prepareSys brings the counters up to date for a subscriber that is about to
// be sent their retained values.
func (b *Broker) prepareSys(filter string) {
	if strings.HasPrefix(filter, "$SYS/") {
		b.refreshSys()
		b.timers.Ensure(&b.sys.timer, sysInterval)
	}
}

func (b *Broker) refreshSys() {
	b.takeSnapshot()
	wanted := false
	set := func(name, value string) {
		name = sysRoot + name
		wanted = wanted || b.sessions.Subscribers(name) > 0
		if !b.retained.Holds(name, value) {
			// At QoS 0 and in memory, nothing goes to the store, so nothing can fail.
			_, _ = b.publish(&message.Message{Topic: name, Payload: []byte(value), Retain: true}, &topicRoute{name: name}, origin{})
		}
	}
	stats := b.stats
	set("version", strings.TrimSpace("pulsegate version "+b.settings.Version))
	set("uptime", fmt.Sprintf("%d seconds", b.timers.Now.Sub(b.sys.started)/time.Second))
	for _, counter := range []struct {
		name  string
		value int64
	}{
		{"clients/connected", int64(stats.Connections)},
		{"clients/active", int64(stats.Connections)},
		{"clients/disconnected", int64(stats.Sessions - stats.Connections)},
		{"clients/inactive", int64(stats.Sessions - stats.Connections)},
		{"clients/total", int64(stats.Sessions)},
		{"clients/maximum", int64(b.sys.mostConnections)},
		{"subscriptions/count", int64(stats.Subscriptions)},
		{"retained messages/count", int64(stats.Retained)},
		{"messages/stored", stats.Queued + int64(stats.Retained)},
		{"store/messages/count", stats.Queued + int64(stats.Retained)},
		{"store/messages/bytes", stats.QueuedBytes + b.ledger.Used(ledger.RetainedDisk)},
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
		b.timers.Ensure(&b.sys.timer, sysInterval)
	}
}
