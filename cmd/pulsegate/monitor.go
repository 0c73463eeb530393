package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/monitor"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

type monitorCommand struct {
	URL     string        `short:"L" required:"" env:"PULSEGATE_URL" placeholder:"URL" help:"The gateways' upstream broker: mqtt, mqtts, ws or wss."`
	JSON    bool          `help:"Print JSON in place of text."`
	Table   bool          `xor:"state,http,webhook,unpack,only" help:"Print the fleet as it is now, and exit."`
	State   string        `xor:"state" placeholder:"FILE" help:"Where the monitor keeps its place (default: in ~/.local/state/pulsegate)."`
	Roaming []string      `sep:"none" placeholder:"PATTERN" help:"Devices that move between gateways, such as 'phone-*'. May be repeated."`
	Grace   time.Duration `default:"5s" help:"How long a gateway has to reconnect before it is unreachable."`

	Profile string  `enum:",aws-iot-core,azure-event-grid" default:"" placeholder:"NAME" help:"Keep within the limits of aws-iot-core or azure-event-grid (default: by the host's name)."`
	MaxRate float64 `placeholder:"N" help:"Republish at most this many messages a second."`
	Topics  string  `placeholder:"FILE" help:"A list of retained topics to ask for by name, on a broker that gives none to a wildcard."`

	MaxGateways int         `default:"10000" help:"Ignore gateways past this many."`
	MaxDevices  int         `default:"1000000" help:"Ignore devices past this many."`
	HistorySize config.Size `default:"1GiB" placeholder:"SIZE" help:"Keep the history within this size (default 1GiB)."`

	HTTP             string   `group:"Outputs" xor:"http" placeholder:"ADDRESS" help:"Serve the status page, /metrics and /healthz, as on 127.0.0.1:9883."`
	HTTPPasswordFile string   `group:"Outputs" placeholder:"FILE" help:"A file that holds their password, which is required beyond loopback."`
	Webhook          string   `group:"Outputs" xor:"webhook" placeholder:"URL" help:"Post each change as JSON, with retries."`
	WebhookTokenFile string   `group:"Outputs" placeholder:"FILE" help:"A file that holds a bearer token for it."`
	Unpack           bool     `group:"Outputs" xor:"unpack" help:"Republish the messages in batches on their own topics."`
	UnpackOnly       []string `group:"Outputs" xor:"only" sep:"none" placeholder:"FILTER" help:"The same, but only on these topics. May be repeated."`
	UnpackAs         string   `group:"Outputs" enum:",raw,envelope" default:"" placeholder:"FORMAT" help:"Unpack as raw (the default), or as envelope, which gives ids and times to MQTT 3.1.1 too."`
	alertFlags
	brokerFlags
}

func (*monitorCommand) Help() string {
	return "It runs on a server and needs no config file.\n\n" +
		"    pulsegate monitor --url mqtts://broker.example --http 127.0.0.1:9883"
}

func (c *monitorCommand) Run(ctx context.Context) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	if c.TestAlert {
		return sendTestAlert(ctx, config.Alerts)
	}
	m, err := monitor.Open(config)
	if errors.Is(err, monitor.ErrInUse) && c.State+c.ID+c.Webhook == "" && len(config.Unpack)+len(config.Alerts) == 0 {
		// Somebody is looking in beside the service. That repeats no call and takes no session.
		config.Log.Warn("another monitor has the state file, so this one keeps no place", "file", config.State)
		config.State = ""
		m, err = monitor.Open(config)
	}
	if err != nil {
		return err
	}
	defer m.Close()
	if c.Table {
		return m.Table(ctx)
	}
	return m.Run(ctx)
}

func (c *monitorCommand) config() (config monitor.Config, err error) {
	broker, err := transport.ParseURL(c.URL)
	if err != nil {
		return config, fmt.Errorf("--url: %w", err)
	}
	config = monitor.Config{
		State: c.State, Grace: c.Grace, Roaming: c.Roaming, MaxGateways: c.MaxGateways, MaxDevices: c.MaxDevices, HistorySize: int64(c.HistorySize),
		Out: os.Stdout, JSON: c.JSON, Unpack: c.UnpackOnly, Log: logging.ToStderr(slog.LevelInfo),
	}
	config.HTTP.Address, config.Webhook.URL = c.HTTP, c.Webhook
	if (c.Unpack || c.UnpackAs != "") && len(c.UnpackOnly) == 0 {
		config.Unpack = []string{"#"}
	}
	config.AlertAfter = c.AlertAfter
	config.Alerts, err = c.receivers()
	if err != nil {
		return config, err
	}
	config.Broker, err = c.options(broker)
	if err != nil {
		return config, err
	}
	if err := c.adaptToBroker(&config); err != nil {
		return config, err
	}
	config.HTTP.Password, err = optionalSecret(c.HTTPPasswordFile)
	if err != nil {
		return config, fmt.Errorf("--http-password-file: %w", err)
	}
	config.Webhook.Token, err = optionalSecret(c.WebhookTokenFile)
	if err != nil {
		return config, fmt.Errorf("--webhook-token-file: %w", err)
	}
	if c.Table {
		config.Log, config.Alerts = logging.ToStderr(slog.LevelWarn), nil
	} else if c.State == "" {
		config.State, err = defaultStateFile(broker.String(), config.Broker.Username, c.ID)
	}
	return config, err
}

func (c *monitorCommand) adaptToBroker(config *monitor.Config) error {
	if !(c.MaxRate >= 0) {
		return errors.New("--max-rate cannot be negative")
	}
	profile := cmp.Or(cloud.Profile(c.Profile), cloud.ForHost(config.Broker.URL.Host))
	config.Broker.Limits, config.Envelopes = profile.With(cloud.Limits{Rate: c.MaxRate}), c.UnpackAs == "envelope"
	if c.Topics == "" {
		return nil
	}
	text, err := textfile.Read(c.Topics)
	if err != nil {
		return fmt.Errorf("--topics: %w", err)
	}
	// The AWS command line separates them with tabs.
	config.Topics = strings.FieldsFunc(text, func(r rune) bool { return r == '\t' || r == '\n' || r == '\r' })
	return nil
}

func optionalSecret(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	secret, err := textfile.Secret(path)
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret, err
}

// monitorStateDir is where systemd or the XDG specification says that state belongs.
func monitorStateDir() (string, error) {
	if dir := os.Getenv("STATE_DIRECTORY"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if err != nil && os.Getenv("XDG_STATE_HOME") == "" {
		return "", fmt.Errorf("there is nowhere to keep the monitor's place (%w); give --state", err)
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "pulsegate"), nil
}

// defaultStateFile gives each broker and account a file of its own.
func defaultStateFile(broker, user, clientID string) (string, error) {
	dir, err := monitorStateDir()
	digest := sha256.Sum256([]byte(broker + "\n" + user + "\n" + clientID))
	return filepath.Join(dir, fmt.Sprintf("monitor-%x.db", digest[:4])), err
}
