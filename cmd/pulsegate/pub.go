package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

type pubCommand struct {
	Topic   string   `short:"t" placeholder:"TOPIC" help:"Where to publish."`
	Message verbatim `short:"m" xor:"payload" placeholder:"TEXT" help:"Send this text."`
	File    string   `short:"f" xor:"payload" placeholder:"FILE" help:"Send this file."`
	Lines   bool     `short:"l" xor:"payload" name:"stdin-line" help:"Send each line of standard input."`
	Stdin   bool     `short:"s" xor:"payload" name:"stdin-file" help:"Send all of standard input as one message."`
	Null    bool     `short:"n" xor:"payload" name:"null-message" help:"Send an empty message, which with -r clears a retained one."`
	Retain  bool     `short:"r" help:"Have the broker retain it."`
	sessionFlags
}

func (*pubCommand) Help() string {
	return "Use -q 1 to be sure of the outcome: at QoS 0, MQTT lets a broker discard a message without a word.\n\n" +
		"    pulsegate pub --psk-file plc-1.key -t gate/plc-1/heartbeat -m up -q 1"
}

// The largest payload that fits MQTT's largest packet.
const maxPayload = 256<<20 - 1

var errTooLarge = errors.New("the message is larger than MQTT's limit of 256 MiB")

func (c *pubCommand) Run(ctx context.Context) error {
	options, urlTopic, err := c.session()
	if err != nil {
		return err
	}
	m := message.Message{Topic: cmp.Or(c.Topic, urlTopic), QoS: c.QoS, Retain: c.Retain}
	if err := topic.CheckName(m.Topic); err != nil {
		return fmt.Errorf("the topic (-t): %w", err)
	}
	_, err = interruptible(ctx, func() (struct{}, error) { return struct{}{}, c.publish(ctx, options, m) })
	if errors.Is(err, errInterrupted) {
		return fmt.Errorf("%w before all was sent", err)
	}
	return err
}

func (c *pubCommand) publish(ctx context.Context, options client.Options, m message.Message) (err error) {
	m.Payload, err = c.payload()
	if err != nil {
		return err
	}
	broker, err := client.Connect(ctx, options)
	if err != nil {
		return err
	}
	defer broker.Disconnect()
	if c.Lines {
		err = sendLines(ctx, broker, m)
	} else {
		err = broker.Send(ctx, m)
	}
	if err != nil {
		return err
	}
	return broker.Finish(ctx)
}

func (c *pubCommand) payload() ([]byte, error) {
	source := os.Stdin
	switch {
	case c.Message.given || c.Null || c.Lines:
		return c.Message.bytes, nil
	case c.File != "":
		file, err := os.Open(c.File)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	case !c.Stdin:
		return nil, errors.New("there is nothing to send; give -m, -f, -l, -s or -n")
	}
	payload, err := io.ReadAll(io.LimitReader(source, maxPayload+1))
	if len(payload) > maxPayload {
		return nil, errTooLarge
	}
	return payload, err
}

// sendLines returns as soon as the broker refuses a line or goes away, even
// while standard input is silent.
func sendLines(ctx context.Context, broker *client.Client, m message.Message) error {
	done := make(chan error, 1)
	go func() {
		lines := bufio.NewScanner(os.Stdin)
		lines.Buffer(make([]byte, 64<<10), maxPayload)
		for lines.Scan() {
			m.Payload = lines.Bytes()
			if err := broker.Send(ctx, m); err != nil {
				done <- err
				return
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			done <- errTooLarge
			return
		}
		done <- lines.Err()
	}()
	select {
	case err := <-done:
		return err
	case <-broker.Done():
		return broker.Err()
	}
}
