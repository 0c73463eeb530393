package liveness_test

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge"
)

// tool connects with a device's key and a made-up client id.
func (w *world) tool(device string, period time.Duration) *node {
	n := w.Device(device, period)
	n.ClientID = "auto-1"
	return n.Connect()
}

func TestToolWithADevicesKeyChangesNoVerdict(t *testing.T) {
	for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByDisconnect} {
		w := newWorld(t, Config{})
		oneOff := w.visitor("one-off", second, edge.EndedByDisconnect)
		oneOff.Frozen = true
		dead, leaver := w.Device("dead", second).Connect(), w.Device("leaver", second).Connect()
		tools := []*node{w.tool("one-off", 0), w.tool("leaver", 0)}
		w.Run(10 * second)
		dead.Close(edge.EndedByEOF)
		leaver.Close(edge.EndedByDisconnect)
		w.Run(10 * second)
		tools = append(tools, w.tool("dead", 0))
		w.Run(10 * second)
		for _, n := range tools {
			n.Close(how)
		}
		w.Run(time.Hour)
		w.want("online left", oneOff, leaver)
		w.want("online crashed", dead)
		if len(w.Judge.Names()) != 3 {
			t.Fatalf("the roster is %v", w.Judge.Names())
		}
	}
}

func TestSecondConnectionDoesNotHideACrash(t *testing.T) {
	w := newWorld(t, Config{})
	a, b := w.Device("a", 10*second).Connect(), w.Device("b", 10*second).Connect()
	w.tool("a", 0)
	w.Device("b", 0).Connect()
	w.Run(time.Minute)
	died := w.Now
	a.Close(edge.EndedByEOF)
	b.Close(edge.EndedByReset)
	w.Run(time.Minute)
	w.want("online crashed", a, b)
	w.wantDecided(a, died, 5*second)
	w.wantDecided(b, died, 5*second)
}

func TestReconnectionUnderANewClientIDOutlivesTheOldConnection(t *testing.T) {
	w := newWorld(t, Config{})
	old := w.tool("d", time.Minute)
	w.Run(5*time.Minute + second)
	fresh := w.tool("d", 0)
	old.Close(edge.EndedByReset)
	fresh.Period, fresh.NextBeat = time.Minute, old.NextBeat
	w.Run(time.Hour)
	w.want("online", fresh)
}

func TestBystanderThatSendsAHeartbeatIsTheDevice(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.tool("d", 10*second)
	w.Run(time.Minute)
	n.Close(edge.EndedByEOF)
	w.Run(20 * second)
	n.Period = 0
	n.Connect()
	w.Run(5 * second)
	w.want("online crashed", n)
	n.Period = 10 * second
	w.Run(time.Minute)

	n.Close(edge.EndedByEOF)
	w.Run(20 * second) // which has been learned
	n.Connect()
	w.Run(time.Minute)
	w.Carrier(w.LAN, false)
	w.Run(second)
	w.want("online crashed online lan_down", n)
}
