// Package monitor follows a fleet of gateways from their upstream broker.
package monitor

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/alert"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
)

// Config says what a Monitor follows and whom it tells.
type Config struct {
	Broker client.Options // with no ClientID, the state file gives one
	State  string         // the state file; with none, no place is kept
	// Grace is how long a will waits for a status that proves it late.
	Grace                   time.Duration
	Roaming                 []string // patterns of device names
	MaxGateways, MaxDevices int
	HistorySize             int64
	Topics                  []string // retained ones, to ask for by name

	Out        io.Writer
	JSON       bool
	Webhook    Webhook
	Alerts     []alert.Receiver // they need a state file
	AlertAfter time.Duration
	Unpack     []string   // republish what batches hold on these topic filters
	Envelopes  bool       // and wrap each message, as that format does
	HTTP       web.Config // with no Address, nothing is served
	Log        *slog.Logger
}

// Monitor is the server side of a fleet.
type Monitor struct {
	config  Config
	store   *store
	history *history.History
	socket  *control.Server // nil with no state file
	out     *bufio.Writer
	paint   words.Painter
	server  *web.Server // these three are nil unless configured
	webhook *webhook
	unpack  *unpacker
	reports *client.Subscription
	alerts  []*alert.Sender

	silent bool // changes are not announced, as a table will follow

	received, ignored atomic.Int64

	mu     sync.Mutex
	fleet  fleet
	cutOff time.Time // when problems first found the broker out of reach
}

const (
	// The broker keeps what comes for a monitor that is away for this long.
	sessionExpiry = 30 * 24 * time.Hour
	// A broker hands over all retained verdicts at once, and drops those that fit
	// neither this window nor its own queue.
	reportWindow = 16384
)

// reportFilters has the status first, so that on a new subscription a gateway
// is known to be out of reach before its retained verdicts come.
var reportFilters = []string{report.StatusTopic("+"), report.EventsTopic("+"), report.DeviceTopic("+", "+")}

// Open takes the state file and the HTTP port, and does not connect.
func Open(config Config) (*Monitor, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	store, err := openStore(config.State)
	if err != nil {
		return nil, fmt.Errorf("state file %s: %w; name another with --state", config.State, err)
	}
	m := &Monitor{config: config, store: store, out: bufio.NewWriterSize(config.Out, 64<<10), paint: words.PainterFor(config.Out)}
	m.fleet = newFleet(store, config)
	if err := m.open(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Monitor) open() error {
	config, store := m.config, m.store
	if err := m.fleet.load(time.Now()); err != nil {
		return fmt.Errorf("state file %s is damaged: %w; remove it to start from what the broker retains", config.State, err)
	}
	if err := m.openHistory(); err != nil {
		return err
	}

	broker := config.Broker
	broker.ClientID = cmp.Or(broker.ClientID, store.clientID)
	broker.Clean = config.State == ""
	if !broker.Clean {
		broker.SessionExpiry = sessionExpiry
	}
	m.reports = &client.Subscription{Broker: broker, Filters: reportFilters, QoS: 1, RetryFirst: true, Resumes: len(m.fleet.gateways) > 0, Log: config.Log}
	m.reports.Broker.MaxIncoming, m.reports.Broker.ReceiveMaximum = maxReport, reportWindow
	if config.Webhook.URL != "" {
		m.webhook = newWebhook(config.Webhook, store, config.Log)
	}
	for _, receiver := range config.Alerts {
		sender, err := alert.NewSender(receiver, config.AlertAfter, Folder(config.State), config.Log)
		if err != nil {
			return err
		}
		m.alerts = append(m.alerts, sender)
	}
	if len(config.Unpack) > 0 {
		m.unpack = newUnpacker(broker, store, config)
	}
	if config.HTTP.Address == "" {
		return nil
	}
	return m.listen()
}

func (c Config) check() error {
	for _, pattern := range c.Roaming {
		if err := glob.Check(pattern); err != nil {
			return fmt.Errorf("--roaming %q: %w; write it like 'phone-*'", pattern, err)
		}
	}
	for _, filter := range c.Unpack {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("--unpack-only %q: %w", filter, err)
		}
	}
	if c.MaxGateways < 1 || c.MaxDevices < 1 {
		return errors.New("--max-gateways and --max-devices must be at least 1")
	}
	return c.Webhook.check()
}

// Close gives up the state file.
func (m *Monitor) Close() error { return errors.Join(m.closeHistory(), m.store.db.Close()) }

// Run follows the fleet until ctx ends. It returns early only for what retrying
// cannot mend: a broker that refuses the first connection, or a failed write.
func (m *Monitor) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.reports.Keep(ctx, m.follow) })
	group.Go(func() error { return m.keepHistory(ctx) })
	if m.webhook != nil {
		group.Go(func() error { return m.webhook.run(ctx) })
	}
	for _, sender := range m.alerts {
		group.Go(func() error {
			sender.Run(ctx, m.problems)
			return nil
		})
	}
	if m.unpack != nil {
		group.Go(func() error { return m.unpack.batches.Keep(ctx, m.unpack.follow) })
	}
	if m.server != nil {
		group.Go(func() error { return m.server.Run(ctx) })
	}
	return group.Wait()
}
