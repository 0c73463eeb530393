package buffer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message"
)

func TestTopicThatGainsPriorityDoesNotPassItsOwnBacklog(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	send := func(lane Lane, topics ...string) {
		for _, topic := range topics {
			b.sent++
			b.edit(func(c *Change) {
				c.Append(lane, Sender{Device: "d"}, b.clock.Now(), &message.Message{Topic: topic, Payload: fmt.Append(nil, b.sent), QoS: 1})
			})
		}
	}
	want := func(lane Lane, wanted string) {
		t.Helper()
		var got []string
		for _, r := range b.drain(lane) {
			got = append(got, fmt.Sprintf("%s=%s", r.Topic, r.Payload))
		}
		if strings.Join(got, " ") != wanted {
			t.Errorf("the %v lane has %v; want %s", lane, got, wanted)
		}
	}
	isAlarm := func(topic string) bool { return strings.HasPrefix(topic, "alarm/") }

	send(Normal, "alarm/a", "bulk")
	must(t, b.SetPriority("alarms", isAlarm, func() { send(Normal, "alarm/b") })) // the broker still had the old routes
	send(Priority, "alarm/a", "alarm/b", "alarm/c")
	b.restart()
	must(t, b.SetPriority("alarms", isAlarm, func() {}))
	send(Priority, "alarm/a", "alarm/c")
	want(Priority, "alarm/c=6 alarm/c=8")
	want(Normal, "alarm/a=1 bulk=2 alarm/b=3 alarm/a=4 alarm/b=5 alarm/a=7")

	send(Normal, "bulk")
	send(Priority, "alarm/a")
	want(Priority, "alarm/a=10")
	b.restart()
	must(t, b.SetPriority("alarms", func(string) bool {
		t.Error("the backlog was read again")
		return false
	}, func() {}))
}

func TestPromotedTopicStaysBehindItsBacklogWhileTheRoutesChangeAgain(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	send := func(lane Lane) {
		b.edit(func(c *Change) {
			c.Append(lane, Sender{Device: "d"}, b.clock.Now(), &message.Message{Topic: "alarm", QoS: 1})
		})
	}
	send(Normal)
	must(t, b.SetPriority("first", func(string) bool { return true }, func() {}))
	// The publishers follow the first routes until the second are applied.
	must(t, b.SetPriority("second", func(string) bool { return false }, func() { send(Priority) }))
	if passed := len(b.drain(Priority)); passed > 0 {
		t.Errorf("%d passed the topic's backlog", passed)
	}
}
