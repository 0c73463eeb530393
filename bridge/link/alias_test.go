package link

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// The broker answers late, and notes no alias of a publish that it refuses.
func TestEveryAliasResolvesToItsTopic(t *testing.T) {
	const limit = 3
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	a, atBroker := newAliases(limit), map[uint16]string{}
	var answers []Ack
	shortened := map[string]bool{}
	for n := range 20_000 {
		now = now.Add(time.Duration(random.IntN(10)) * time.Second)
		topic := fmt.Sprint("gate/device/", n/2000*5+random.IntN(5)) // the devices change over time
		p := packet.Publish{Message: message.Message{Topic: topic}, ID: uint16(n%60_000 + 1)}
		a.apply(&p, now)
		ack := Ack{ID: p.ID}
		switch {
		case p.Alias > limit, p.Topic == "" && atBroker[p.Alias] != topic:
			t.Fatalf("publish %d: alias %d is %q, not %q", n, p.Alias, atBroker[p.Alias], topic)
		case p.Topic == "":
			shortened[topic] = true
		case random.IntN(4) == 0:
			ack.Refusal = &Refusal{Code: NotAuthorized}
		case p.Alias != 0:
			atBroker[p.Alias] = topic
		}
		for answers = append(answers, ack); len(answers) > random.IntN(8); answers = answers[1:] {
			a.answered(answers[0])
		}
	}
	if len(shortened) < 10*limit {
		t.Errorf("only %d topics were ever left out", len(shortened))
	}
}
