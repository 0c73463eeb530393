// Package downlink defines what the bridge and the local broker hand to one another
// outside the buffer: messages from the upstream, and the retained store's content.
package downlink

import (
	"fmt"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Command is a message from the upstream, on its local topic. It never goes up again.
// Its functions are called from the broker's loop, and must not block.
type Command struct {
	message.Message
	Upstream string // its topic there, for reports
	// Quiet only sets the retained value: subscribers have had the message.
	Quiet bool
	// Record adds the writes that must reach the disk together with the command. It may be called again.
	Record func(*buffer.Change)
	// Published is called once subscribers have it, in the order of the commands.
	Published func()
	// Missed, if set, is called in place of the report that no device subscribes.
	Missed func()
	// Stored is called with an error each time that the disk fails to take the command,
	// and with nil once it is safe: on disk, or in the hands of all who are to get it.
	Stored func(error)
}

// NoSubscriber is the report of a command on a local topic that no device subscribes to.
func NoSubscriber(now clock.Stamp, upstream, local string) report.Report {
	return Undelivered(now, upstream, "no_subscriber", fmt.Sprintf("no device subscribes to %.200s", local))
}

// Undelivered is the report of a command that nobody got.
func Undelivered(now clock.Stamp, upstream, cause, words string) report.Report {
	return report.Report{Event: &report.Event[clock.Stamp]{
		Type: report.CommandUndelivered, Time: now, Topic: upstream, Cause: cause, Message: "a command was not delivered: " + words,
	}}
}
