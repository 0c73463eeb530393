package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
)

type subCommand struct {
	Topics     []string `short:"t" name:"topic" sep:"none" placeholder:"FILTER" help:"What to subscribe to. May be repeated."`
	Without    []string `short:"T" name:"filter-out" sep:"none" placeholder:"FILTER" help:"Do not print these topics. May be repeated."`
	Verbose    bool     `short:"v" help:"Print the topic before each message."`
	JSON       bool     `help:"Print each message as a line of JSON, with its user properties."`
	NoNewline  bool     `short:"N" help:"Print no newline after a message."`
	NoRetained bool     `short:"R" help:"Do not print retained messages."`
	Count      uint     `short:"C" placeholder:"N" help:"Exit after N messages."`
	Timeout    uint32   `short:"W" placeholder:"SECONDS" help:"Exit with code 27 after this long."`
	sessionFlags

	out      *bufio.Writer
	terminal bool
	printed  uint
}

func (*subCommand) Help() string {
	return "Once subscribed, it reconnects whenever the connection is lost.\n\n" +
		"    pulsegate sub --psk-file plc-1.key -t 'cmd/plc-1/#' -v"
}

// exitTimedOut is the code that scripts written for mosquitto_sub test for.
const exitTimedOut = 27

var (
	errTimedOut = errors.New("timed out")
	errCounted  = errors.New("enough messages have come")
)

func (c *subCommand) Run(ctx context.Context) error {
	options, urlTopic, err := c.session()
	if err != nil {
		return err
	}
	if urlTopic != "" {
		c.Topics = append(c.Topics, urlTopic)
	}
	if len(c.Topics) == 0 {
		return errors.New("there is nothing to subscribe to; give -t")
	}
	for _, filter := range slices.Concat(c.Topics, c.Without) {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("the filter %q: %w", filter, err)
		}
	}
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(c.Timeout)*time.Second)
		defer cancel()
	}
	options.ReceiveMaximum = 1024 // the default would slow a distant broker to 64 messages a round trip
	c.out, c.terminal = bufio.NewWriterSize(os.Stdout, 64<<10), term.IsTerminal(int(os.Stdout.Fd()))
	subscription := client.Subscription{Broker: options, Filters: c.Topics, QoS: c.QoS, Log: logging.ToStderr(slog.LevelWarn)}
	switch err := subscription.Keep(ctx, c.follow); {
	case errors.Is(err, errCounted):
		return nil
	case err == nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return errTimedOut
	default:
		return err
	}
}

// follow acknowledges only what it has printed, so that with -c and -C the rest
// waits for the next run.
func (c *subCommand) follow(ctx context.Context, broker *client.Client) error {
	for {
		deliveries, err := broker.Receive(ctx)
		if err != nil {
			return err
		}
		taken := 0
		for ; taken < len(deliveries) && !c.counted(); taken++ {
			c.print(deliveries[taken].Message)
		}
		if err := c.out.Flush(); err != nil {
			return client.Fatal(err)
		}
		broker.Ack(deliveries[:taken])
		if c.counted() {
			return client.Fatal(errCounted)
		}
	}
}

func (c *subCommand) counted() bool { return c.Count > 0 && c.printed == c.Count }

// print leaves errors to the next Flush. A pipe gets the bytes as they came; on
// a terminal, what could drive it is escaped.
func (c *subCommand) print(m message.Message) {
	if m.Retain && c.NoRetained || slices.ContainsFunc(c.Without, func(filter string) bool { return topic.Match(filter, m.Topic) }) {
		return
	}
	c.printed++
	if c.JSON {
		m.Payload = messageJSON(m)
	} else if c.Verbose {
		_, _ = c.out.WriteString(words.Safe(m.Topic) + " ")
	}
	if c.terminal {
		m.Payload = []byte(words.SafeLines(string(m.Payload)))
	}
	_, _ = c.out.Write(m.Payload)
	if !c.NoNewline {
		_ = c.out.WriteByte('\n')
	}
}

func messageJSON(m message.Message) []byte {
	line := struct {
		Topic  string      `json:"topic"`
		QoS    byte        `json:"qos"`
		Retain bool        `json:"retain"`
		Text   *string     `json:"payload,omitempty"`
		Binary []byte      `json:"payload_base64,omitempty"`
		User   [][2]string `json:"user_properties,omitempty"`
	}{Topic: m.Topic, QoS: m.QoS, Retain: m.Retain, Binary: m.Payload}
	if utf8.Valid(m.Payload) {
		line.Text, line.Binary = new(string(m.Payload)), nil
	}
	if m.Properties != nil {
		for _, property := range m.Properties.User {
			line.User = append(line.User, [2]string{property.Name, property.Value})
		}
	}
	encoded, _ := json.Marshal(line) // cannot fail on these types
	return encoded
}
