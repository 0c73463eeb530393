package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/osfile"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// The copied messages wait in the state directory for the gateway's next start,
// one after another in their stored form. A running gateway has the buffer locked.
const retainedFile = "retained.migrated"

const (
	// MQTT does not mark the last retained message, so a silence this long does.
	quietTime   = 500 * time.Millisecond
	maxReadings = 8
)

// FetchRetained returns the retained messages that a broker lets its client read.
// Mosquitto silently drops those that a client does not take fast enough, so
// they are read until two readings in a row have the same topics.
func FetchRetained(ctx context.Context, broker client.Options) ([]message.Message, error) {
	var previous map[string]bool
	for range maxReadings {
		found, err := readFromBroker(ctx, broker)
		if err != nil {
			return nil, err
		}
		topics := map[string]bool{}
		for _, m := range found {
			topics[m.Topic] = true
		}
		if previous != nil && maps.Equal(topics, previous) {
			return found, nil
		}
		previous = topics
	}
	return nil, errors.New("each reading brought other topics, so some are being dropped; set max_queued_messages 0 in Mosquitto, reload it, and try again")
}

func readFromBroker(ctx context.Context, broker client.Options) (found []message.Message, err error) {
	// At QoS 1 Mosquitto would always stop at max_queued_messages.
	subscription := &client.Subscription{Broker: broker, Filters: []string{"#"}, Log: slog.New(slog.DiscardHandler)}
	err = subscription.Once(ctx, func(ctx context.Context, c *client.Client) error {
		for quietSince := time.Now(); time.Since(quietSince) < quietTime; {
			round, cancel := context.WithTimeout(ctx, quietTime/4)
			deliveries, err := c.Receive(round)
			cancel()
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
			before := len(found)
			for _, d := range deliveries {
				if d.Retain {
					d.QoS = 1 // what it was published with is unknown, and a subscriber may lower it
					found = append(found, d.Message)
				}
			}
			if len(found) > before || subscription.Problem() != nil {
				quietSince = time.Now()
			}
		}
		return nil
	})
	return found, err
}

// saveRetained leaves messages for LoadRetained.
func saveRetained(stateDir string, messages []message.Message) error {
	var content []byte
	for i := range messages {
		content = message.Append(content, &messages[i])
	}
	return textfile.Write(filepath.Join(stateDir, retainedFile), stateDir, content)
}

// LoadRetained hands seed the messages that a migration left, and removes them
// once they are stored. While the disk fails, they stay for the next start.
func LoadRetained(stateDir string, seed func(messages []message.Message, stored func()), log *slog.Logger) {
	path := filepath.Join(stateDir, retainedFile)
	messages, err := readRetained(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Error("cannot read the retained messages that were copied from Mosquitto", "error", err)
	}
	count := len(messages)
	if count == 0 {
		return
	}
	seed(messages, func() {
		err := errors.Join(os.Remove(path), osfile.SyncDir(stateDir))
		if err != nil {
			log.Error("remove this file, or the next start brings the old values back", "error", err)
		}
		log.Info("took over the retained messages that were copied from Mosquitto", "messages", count)
	})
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
