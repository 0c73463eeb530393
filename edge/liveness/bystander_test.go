package liveness

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge"
)

// tool connects with a device's key and a made-up client id.
func (w *world) tool(device string, period time.Duration) *node {
	n := w.node(device, period)
	n.clientID = "auto-1"
	return n.connect()
}

func TestToolWithADevicesKeyChangesNoVerdict(t *testing.T) {
	for _, how := range []edge.Ending{edge.EndedByEOF, edge.EndedByDisconnect} {
		w := newWorld(t, Config{})
		oneOff := w.visitor("one-off", second, edge.EndedByDisconnect)
		oneOff.frozen = true
		dead, leaver := w.node("dead", second).connect(), w.node("leaver", second).connect()
		tools := []*node{w.tool("one-off", 0), w.tool("leaver", 0)}
		w.run(10 * second)
		dead.close(edge.EndedByEOF)
		leaver.close(edge.EndedByDisconnect)
		w.run(10 * second)
		tools = append(tools, w.tool("dead", 0))
		w.run(10 * second)
		for _, n := range tools {
			n.close(how)
		}
		w.run(time.Hour)
		w.want("online left", oneOff, leaver)
		w.want("online crashed", dead)
		if len(w.judge.Names()) != 3 {
			t.Fatalf("the roster is %v", w.judge.Names())
		}
	}
}

func TestSecondConnectionDoesNotHideACrash(t *testing.T) {
	w := newWorld(t, Config{})
	a, b := w.node("a", 10*second).connect(), w.node("b", 10*second).connect()
	w.tool("a", 0)
	w.node("b", 0).connect()
	w.run(time.Minute)
	died := w.now
	a.close(edge.EndedByEOF)
	b.close(edge.EndedByReset)
	w.run(time.Minute)
	w.want("online crashed", a, b)
	a.wantDecided(died, 5*second)
	b.wantDecided(died, 5*second)
}

func TestReconnectionUnderANewClientIDOutlivesTheOldConnection(t *testing.T) {
	w := newWorld(t, Config{})
	old := w.tool("d", time.Minute)
	w.run(5*time.Minute + second)
	fresh := w.tool("d", 0)
	old.close(edge.EndedByReset)
	fresh.period, fresh.nextBeat = time.Minute, old.nextBeat
	w.run(time.Hour)
	w.want("online", fresh)
}

func TestBystanderThatSendsAHeartbeatIsTheDevice(t *testing.T) {
	w := newWorld(t, Config{})
	n := w.tool("d", 10*second)
	w.run(time.Minute)
	n.close(edge.EndedByEOF)
	w.run(20 * second)
	n.period = 0
	n.connect()
	w.run(5 * second)
	w.want("online crashed", n)
	n.period = 10 * second
	w.run(time.Minute)

	n.close(edge.EndedByEOF)
	w.run(20 * second) // which has been learned
	n.connect()
	w.run(time.Minute)
	w.carrier(false)
	w.run(second)
	w.want("online crashed online lan_down", n)
}
