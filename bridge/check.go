package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// checkName stands in for the wildcards of a route, so that no device's topic is touched.
const checkName = "pulsegate-check"

// Step is one finding of Check: a stage of connecting, or a route.
type Step struct {
	dial.Step
	URL string
	// Topic is the upstream filter of a route. Its Name is "up" or "down".
	Topic string
	// Confirmed means that the broker has shown that it takes the route's messages.
	Confirmed bool
}

// Check tries each URL step by step, and then each route. It returns an error if
// any of that fails. The gateway's session, and the commands in it, are left alone.
func Check(ctx context.Context, config Config, network dial.Network, c *clock.Clock, step func(Step)) error {
	return check(ctx, config, dial.Deps{Network: network, Clock: c}, realTiming, step)
}

func check(ctx context.Context, config Config, deps dial.Deps, t timing, step func(Step)) error {
	config = config.withDefaults()
	deps.Log, deps.Meter = slog.New(slog.DiscardHandler), &dial.Meter{}
	var failures []error
	for _, url := range config.URLs {
		c := checker{config: config, url: url, timing: t, dialer: dial.New(config.dial(), deps, t.ofDialer()), echoes: make(chan string, 16)}
		var first error
		c.run(ctx, func(s Step) {
			s.URL = url.String()
			step(s)
			if first == nil && s.Err != nil {
				first = fmt.Errorf("%v: %w", url, s.Err)
			}
		})
		failures = append(failures, first)
	}
	return errors.Join(failures...)
}

// checker checks one URL.
type checker struct {
	config Config
	url    transport.URL
	timing timing
	dialer *dial.Dialer
	conn   *dial.Conn
	echoes chan string // topics
}

func (c *checker) run(ctx context.Context, step func(Step)) {
	var err error
	c.conn, err = c.dialer.Trace(ctx, c.url, c.receive, func(s dial.Step) { step(Step{Step: s}) })
	if err != nil {
		return
	}
	defer func() { c.conn.Disconnect(ctx) }()
	step(Step{Step: dial.Step{Name: "CONNECT", Detail: c.describe()}})

	gateway := c.config.Gateway
	// An empty verdict says that a device is forgotten, which a monitor ignores for one that it never knew.
	step(c.up(ctx, report.DeviceTopic(gateway, "+"), nil))
	if c.config.Format == Batch {
		step(c.publish(ctx, format.BatchTopic(gateway), message.Message{Topic: format.BatchTopic(gateway), Payload: format.EmptyBatch(gateway)}))
	} else {
		for _, filter := range c.config.Routes.Publications() {
			step(c.up(ctx, filter, fmt.Appendf(nil, `{"pulsegate_check":%q}`, rand.Text()[:8])))
		}
	}
	for _, filter := range c.config.Routes.Subscriptions() {
		step(c.down(ctx, filter))
	}
}

func (c *checker) receive(d link.Delivery) {
	d.Ack()
	if !d.Retain && (strings.Contains(d.Topic, checkName) || d.Topic == format.BatchTopic(c.config.Gateway)) {
		select {
		case c.echoes <- d.Topic:
		default:
		}
	}
}

func (c *checker) describe() string {
	facts := []string{"MQTT " + c.conn.Version().String()}
	note := func(applies bool, format string, args ...any) {
		if applies {
			facts = append(facts, fmt.Sprintf(format, args...))
		}
	}
	note(c.conn.ReceiveMaximum < math.MaxUint16, "at most %d in flight", c.conn.ReceiveMaximum)
	note(c.conn.MaxPacketSize < link.MaxPacketSize, "packets up to %d bytes", c.conn.MaxPacketSize)
	note(!c.conn.Retain, "no retained messages")
	note(c.conn.SessionExpiry < c.config.SessionExpiry, "commands wait for only %v", c.conn.SessionExpiry)
	note(c.conn.SessionPresent, "in a session that already existed; if the broker replaces client ids, that is the gateway's, which keeps its commands and reconnects")
	return strings.Join(facts, ", ")
}

func (c *checker) up(ctx context.Context, filter string, payload []byte) Step {
	topic := strings.NewReplacer("+", checkName, "#", checkName).Replace(filter)
	if topic == filter {
		return routeStep("up", filter, "not tried, since a test message could be taken for a real one", nil)
	}
	return c.publish(ctx, filter, message.Message{Topic: topic, Payload: payload})
}

func routeStep(direction, filter, detail string, err error) Step {
	return Step{Step: dial.Step{Name: direction, Detail: detail, Err: err}, Topic: filter}
}

// publish confirms a route. On MQTT 3.1.1 many brokers acknowledge what they
// discard, so only the message's return does that.
func (c *checker) publish(ctx context.Context, filter string, m message.Message) Step {
	shared := routeStep("up", filter, "the connection was closed, as when the gateway takes its session back", nil)
	if c.conn.SessionPresent && c.conn.Err() != nil {
		return shared
	}
	listening := c.conn.Version() != link.V5 && !c.conn.SessionPresent && c.subscribe(ctx, m.Topic) == nil
	err := c.send(ctx, m)
	s := routeStep("up", filter, "", nil)
	switch {
	case err != nil && c.conn.SessionPresent && c.conn.Err() != nil:
		return shared
	case err != nil:
		s.Err = fmt.Errorf("the broker does not take %s from %s: %w", m.Topic, c.dialer.ProbeID(), err)
	case c.conn.Version() == link.V5:
		s.Confirmed, s.Detail = true, "the broker accepted a message on "+m.Topic
	case !listening:
		s.Detail = "a message was acknowledged, which on MQTT 3.1.1 proves nothing, and the check could not subscribe to see it arrive"
	case c.awaitEcho(ctx, m.Topic):
		s.Confirmed, s.Detail = true, "a message on "+m.Topic+" came back"
	default:
		s.Err = fmt.Errorf("a message on %s was acknowledged but did not come back: the broker discards it, or does not let %s read it; check its ACL, or use MQTT 5", m.Topic, c.dialer.ProbeID())
	}
	return s
}

func (c *checker) down(ctx context.Context, filter string) Step {
	if c.conn.SessionPresent || strings.HasPrefix(filter, "$share/") {
		return routeStep("down", filter, "not tried, since that could take commands from the gateway", nil)
	}
	err := c.subscribe(ctx, filter)
	if err != nil {
		return routeStep("down", filter, "", fmt.Errorf("%s cannot subscribe to %s: %w", c.dialer.ProbeID(), filter, err))
	}
	return routeStep("down", filter, "the subscription was granted; the check sends no command", nil)
}

// begin prepares for one request. Many brokers refuse by closing, so it connects again if it must.
func (c *checker) begin(ctx context.Context) (context.Context, context.CancelFunc, error) {
	var err error
	if c.conn.Err() != nil {
		c.conn.Close()
		wake.After(ctx, c.config.Limits.ConnectGap)
		var conn *dial.Conn
		conn, err = c.dialer.Probe(ctx, c.url, c.receive)
		c.conn = cmp.Or(conn, c.conn)
	}
	ctx, cancel := context.WithTimeout(ctx, c.timing.dial+4*c.conn.RoundTrip)
	return ctx, cancel, err
}

func (c *checker) subscribe(ctx context.Context, filter string) error {
	ctx, cancel, err := c.begin(ctx)
	defer cancel()
	if err != nil {
		return err
	}
	if c.conn.SessionPresent {
		return errors.New("the gateway's session is in the way")
	}
	refused, err := c.conn.Subscribe(ctx, 0, filter)
	if len(refused) > 0 {
		return errors.New("it is refused")
	}
	return c.explain(err, filter)
}

func (c *checker) send(ctx context.Context, m message.Message) error {
	ctx, cancel, err := c.begin(ctx)
	defer cancel()
	if err != nil {
		return err
	}
	m.QoS = 1
	id, err := c.conn.Publish(&m)
	for err == nil {
		select {
		case <-c.conn.Acked():
		case <-c.conn.Done():
			err = c.conn.Err()
		case <-ctx.Done():
			err = ctx.Err()
		}
		for _, ack := range c.conn.Acks(nil) {
			if ack.ID == id && ack.Refusal != nil {
				return ack.Refusal
			} else if ack.ID == id {
				return nil
			}
		}
	}
	return c.explain(err, m.Topic)
}

func (c *checker) explain(err error, topic string) error {
	closed := err != nil && link.ClosedByPeer(c.conn.Err())
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("no answer came")
	case closed && strings.ContainsAny(topic, dial.NATSForbids):
		return errors.New("it closes the connection, as NATS does for a dot or a space in a topic")
	case closed:
		return errors.New("it closes the connection")
	}
	return err
}

func (c *checker) awaitEcho(ctx context.Context, topic string) bool {
	overdue := time.After(c.timing.silence + 4*c.conn.RoundTrip)
	for {
		select {
		case echo := <-c.echoes:
			if echo == topic {
				return true
			}
		case <-overdue:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
