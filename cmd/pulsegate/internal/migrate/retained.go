package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// The copied messages wait in the state directory for the gateway's next start,
// one after another in their stored form. A running gateway has the buffer locked.
const retainedFile = "retained.migrated"

// The answer to a subscription can overtake messages inside the client.
const settleTime = 500 * time.Millisecond

// FetchRetained returns the retained messages that a broker lets its client read.
func FetchRetained(ctx context.Context, broker client.Options) ([]message.Message, error) {
	c, err := client.Connect(ctx, broker)
	if err != nil {
		return nil, err
	}
	defer c.Disconnect()
	receiving, stop := context.WithCancel(ctx)
	defer stop()
	subscribed := make(chan error, 1)
	go func() {
		// At QoS 1 Mosquitto would stop at max_queued_messages. It answers the
		// second subscription once it has sent all that the first brought.
		subscribed <- c.Subscribe(receiving, 0, "#", "pulsegate/migrate/end")
	}()
	var found []message.Message
	for answered, lastNews := false, time.Now(); !answered || time.Since(lastNews) < settleTime; {
		round, cancel := context.WithTimeout(ctx, settleTime/4)
		deliveries, err := c.Receive(round)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			err = ctx.Err()
		}
		before := len(found)
		found = appendRetained(found, deliveries)
		if len(found) > before {
			lastNews = time.Now()
		}
		if len(subscribed) > 0 {
			answered, lastNews, err = true, time.Now(), cmp.Or(<-subscribed, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func appendRetained(found []message.Message, deliveries []client.Delivery) []message.Message {
	for _, d := range deliveries {
		if d.Retain {
			d.QoS = 1 // what it was published with is unknown, and a subscriber may lower it
			found = append(found, d.Message)
		}
	}
	return found
}

// SaveRetained leaves messages for LoadRetained.
func SaveRetained(stateDir string, messages []message.Message) error {
	var content []byte
	for i := range messages {
		content = message.Append(content, &messages[i])
	}
	return textfile.Write(filepath.Join(stateDir, retainedFile), stateDir, content)
}

// LoadRetained publishes what SaveRetained left, and then removes it. It does
// not wait. Called before the broker runs, it overwrites nothing that is newer.
func LoadRetained(stateDir string, inject func(downlink.Command), log *slog.Logger) {
	path := filepath.Join(stateDir, retainedFile)
	messages, err := readRetained(path)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			log.Error("cannot read the retained messages that were copied from Mosquitto", "error", err)
		}
		return
	}
	for i, m := range messages {
		inject(downlink.Command{Message: m, Quiet: true, Record: func(*buffer.Change) {}, Published: func() {}, Stored: func(err error) {
			if i < len(messages)-1 || err != nil {
				return // while the disk fails, the file stays for the next start
			}
			log.Info("took over the retained messages that were copied from Mosquitto", "messages", len(messages))
			if err := os.Remove(path); err != nil {
				log.Error("remove this file, or the next start brings the old values back", "error", err)
			}
		}})
	}
}

func readRetained(path string) (messages []message.Message, err error) {
	rest, err := os.ReadFile(path)
	for err == nil && len(rest) > 0 {
		var m message.Message
		m, rest, err = message.Decode(rest)
		messages = append(messages, m)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return messages, nil
}
