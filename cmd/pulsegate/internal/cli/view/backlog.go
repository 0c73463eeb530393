package view

import (
	"cmp"
	"fmt"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// The devices that fill the buffer fit on one screen; --json has them all.
const busiestDevices = 15

// Backlog writes what waits for the upstream.
func (v View) Backlog(b control.Backlog) {
	if b.Messages == 0 {
		v.field("Waiting", "", "nothing")
	} else {
		v.field("Waiting", "", fmt.Sprintf("%s with %s of payload", words.Plural(b.Messages, "message"), words.Bytes(b.PayloadBytes)))
		v.field("Oldest", "", v.ago(b.Oldest)+", at "+date(b.Oldest))
	}
	if b.DeadLetters > 0 {
		v.field("Refused", "", words.Plural(b.DeadLetters, "dead letter")+"; `pulsegate buffer dead` lists them")
	}
	for _, path := range b.SetAside {
		v.field("Set aside", "", path+"; `pulsegate buffer import` takes it back")
	}
	if len(b.Devices) == 0 {
		return
	}
	shown := b.Devices[:min(len(b.Devices), busiestDevices)]
	t := new(table)
	t.add("DEVICE", "MESSAGES", "PAYLOAD", "OLDEST", "NEWEST")
	for _, d := range shown {
		t.add(words.Name(cmp.Or(d.Device, "(gateway)")), words.Count(d.Messages), words.Bytes(d.PayloadBytes), v.ago(d.Oldest), v.ago(d.Newest))
	}
	fmt.Fprintln(v.out)
	v.table(t)
	if rest := len(b.Devices) - len(shown); rest > 0 {
		fmt.Fprintf(v.out, "and %s more; --json lists them all\n", words.Count(rest))
	}
}

// DeadLetter writes one message that the upstream would not take.
func (v View) DeadLetter(m control.Message) {
	v.dated(m.Died, report.Failed, m.ID+"  "+words.Safe(m.Topic), m.Reason)
}
