package edge

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message"
)

func TestSeededRetainedMessagesDoNotWaitForTheDiskOrGoUp(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	var old []message.Message
	value := strings.Repeat("x", 80<<10) // in all, more than a device may have waiting for the disk
	for i := range 100 {
		old = append(old, message.Message{Topic: fmt.Sprint("gate/a/", i), Payload: []byte(value), QoS: 1, Retain: true})
	}
	resume, stored := g.stallDisk(), make(chan struct{})
	g.SeedRetained(old, func() { close(stored) })
	g.sync()
	g.v3("early").subscribe("gate/a/99", 0).expect(value)
	select {
	case <-stored:
		t.Fatal("reported as stored before the sync")
	default:
	}
	resume()
	<-stored
	g.crash()
	g.v3("late").subscribe("gate/a/99", 0).expect(value)
	equal(t, "sent upstream", len(g.backlog()), 0)
}
