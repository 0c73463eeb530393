package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// cloud is an upstream broker with a subscriber that remembers all it is told.
type cloud struct {
	run     *scenario
	broker  *mochi.Server
	address string
	serving sync.WaitGroup

	mu        sync.Mutex
	listener  net.Listener // nil while the uplink is cut
	conns     []net.Conn
	state     report.GatewayState
	arrivals  map[heartbeat]arrival
	verdicts  map[string][]control.Verdict
	incidents map[string]bool // by id
}

type heartbeat struct{ topic, payload string }

// arrival is when a heartbeat came, and when the gateway says that it got it.
type arrival struct{ at, dated time.Time }

// admitAll stands in for mochi's own hook, which would link a YAML parser.
type admitAll struct{ mochi.HookBase }

func (*admitAll) Provides(event byte) bool {
	return event == mochi.OnConnectAuthenticate || event == mochi.OnACLCheck
}
func (*admitAll) OnConnectAuthenticate(*mochi.Client, packets.Packet) bool { return true }
func (*admitAll) OnACLCheck(*mochi.Client, string, bool) bool              { return true }

func startCloud(s *scenario) (*cloud, error) {
	c := &cloud{
		run: s, address: "127.0.0.1:0", arrivals: map[heartbeat]arrival{}, verdicts: map[string][]control.Verdict{}, incidents: map[string]bool{},
		broker: mochi.New(&mochi.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)}),
	}
	err := errors.Join(
		c.broker.AddHook(new(admitAll), nil),
		c.broker.Subscribe("#", 1, func(_ *mochi.Client, _ packets.Subscription, p packets.Packet) { c.receive(&p) }),
		c.restore(),
	)
	return c, err
}

func (c *cloud) restore() error {
	listener, err := net.Listen("tcp", c.address)
	if err != nil {
		return fmt.Errorf("open the cloud's port: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listener, c.address = listener, listener.Addr().String()
	c.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.serve(conn)
		}
	})
	return nil
}

func (c *cloud) serve(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listener == nil {
		conn.Close()
		return
	}
	c.conns = append(c.conns, conn)
	c.serving.Go(func() { _ = c.broker.EstablishConnection("uplink", conn) })
}

func (c *cloud) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listener != nil {
		c.listener.Close()
	}
	for _, conn := range c.conns {
		conn.Close()
	}
	c.listener, c.conns = nil, nil
}

func (c *cloud) close() {
	c.cut()
	c.serving.Wait()
}

func (c *cloud) receive(p *packets.Packet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var entry control.Entry
	var status report.Status
	switch {
	case !strings.HasPrefix(p.TopicName, report.Root+"/"):
		c.noteMessage(p)
	case strings.HasSuffix(p.TopicName, "/status") && json.Unmarshal(p.Payload, &status) == nil:
		if status.State != c.state && status.State != report.GatewayStopped {
			c.run.say("cloud", "The gateway is "+words.Code(status.State)+".")
		}
		c.state = status.State
	case json.Unmarshal(p.Payload, &entry) != nil:
	case entry.Event != nil && entry.Event.Type == report.Incident:
		c.incidents[entry.Event.Incident] = true
		c.run.say("cloud", "Incident: "+entry.Event.Message)
	case entry.Event != nil:
		c.run.say("cloud", entry.Event.Message)
	default:
		c.noteVerdict(*entry.Verdict)
	}
}

func (c *cloud) noteMessage(p *packets.Packet) {
	a := arrival{at: time.Now()}
	for _, property := range p.Properties.User {
		if ms, err := strconv.ParseInt(property.Val, 10, 64); err == nil && property.Key == "pg-time" {
			a.dated = time.UnixMilli(ms)
		}
	}
	if strings.HasPrefix(p.TopicName, "gate/"+guest+"/") {
		c.run.say("cloud", fmt.Sprintf("You sent %.60q at %s.", p.Payload, a.dated.Format(time.TimeOnly)))
		return
	}
	c.arrivals[heartbeat{p.TopicName, string(p.Payload)}] = a
}

func (c *cloud) noteVerdict(v control.Verdict) {
	c.verdicts[v.Device] = append(c.verdicts[v.Device], v)
	if v.Incident != "" || len(c.verdicts[v.Device]) == 1 && v.State == report.Online {
		return // the incident or the status says it for all
	}
	text := fmt.Sprintf("%s: %s since %s.", v.Device, words.Verdict(v.State, v.Cause), v.Since.Local().Format(time.TimeOnly))
	if v.State != report.Online {
		text += " " + strings.Join(v.Evidence, " ")
	}
	c.run.say("cloud", text)
}
