package monitor

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// A stream is one run of ids, unless the gateway thinned it or let some expire.
const maxUnpackedRuns = 16384

// unpacker republishes what batches hold. It has a session of its own, so that
// a backlog of batches never delays a verdict. It publishes on yet another
// connection, where acknowledgements do not queue behind unread batches.
type unpacker struct {
	batches     *client.Subscription
	publisher   client.Options
	envelopes   bool
	filters     []string
	maxGateways int
	store       *store
	log         *slog.Logger

	// sendAlone is set after a failure. The next message then goes alone: if it is
	// refused again, none behind it is published a second time.
	sendAlone bool

	republished, skipped atomic.Int64
}

func newUnpacker(broker client.Options, store *store, config Config) *unpacker {
	reader, publisher := broker, broker
	reader.ClientID += "b"
	publisher.ClientID, publisher.Clean, publisher.SessionExpiry = broker.ClientID+"p", true, 0
	return &unpacker{
		batches:   &client.Subscription{Broker: reader, Filters: []string{format.BatchTopic("+")}, QoS: 1, RetryFirst: true, Log: config.Log},
		publisher: publisher, filters: config.Unpack, envelopes: config.Envelopes, maxGateways: config.MaxGateways, store: store, log: config.Log,
	}
}

func (u *unpacker) follow(ctx context.Context, in *client.Client) error {
	out, err := client.Connect(ctx, u.publisher)
	if err != nil {
		return err
	}
	defer out.Disconnect()
	for {
		deliveries, err := in.Receive(ctx)
		if err != nil {
			return err
		}
		if err := u.republish(ctx, out, deliveries); err != nil {
			return err
		}
		in.Ack(deliveries)
	}
}

// unconfirmed is a message that the broker has yet to acknowledge.
type unconfirmed struct {
	gateway string
	id      messageID
}

// republish returns once the broker has taken all that the batches hold. Even
// if it fails, it remembers how far it got, so that a redelivery repeats nothing.
func (u *unpacker) republish(ctx context.Context, out *client.Client, deliveries []client.Delivery) error {
	run := unpacking{unpacker: u, out: out, confirmed: out.Confirmed(), sent: map[string]*idSet{}, arrived: map[string]*idSet{}}
	var err error
	for _, delivery := range deliveries {
		err = run.send(ctx, delivery.Message)
		if err != nil {
			break
		}
	}
	// What has left is waited for even on the way out, or it would be sent twice.
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if flushErr := out.Flush(finishing); err == nil {
		err = flushErr
	}
	run.settle()
	if saveErr := u.save(run.arrived); saveErr != nil {
		return client.Fatal(saveErr)
	}
	if err != nil && !errors.Is(err, errStore) {
		u.sendAlone = true
		return fmt.Errorf("a batch waits on the broker, as %w; if its topic is unwanted, see --unpack-only", err)
	}
	return err
}

// unpacking is the state of one call of republish.
type unpacking struct {
	*unpacker
	out           *client.Client
	sent, arrived map[string]*idSet // by gateway
	inFlight      []unconfirmed
	confirmed     int64
}

func (r *unpacking) send(ctx context.Context, batch message.Message) error {
	at, err := parseAddress(batch.Topic)
	var items []format.Item
	if err == nil {
		_, items, err = format.ParseBatch(batch.Payload)
	}
	if err != nil {
		r.skipped.Add(1)
		r.log.Warn("ignored a batch", "topic", words.Clip(batch.Topic, maxSentence), "reason", words.Clip(err.Error(), maxSentence))
		return nil
	}
	if err := r.load(at.gateway); err != nil {
		return client.Fatal(storeFault(err))
	}
	lastRetained := map[string]int{}
	for i := range items {
		if items[i].Retain {
			lastRetained[items[i].Topic] = i
		}
	}
	for i := range items {
		item := &items[i]
		id := messageID{words.Clip(item.Stream, maxCode), item.N}
		if r.sent[at.gateway].has(id) {
			continue
		}
		if !r.allows(at.gateway, item.Topic) || r.publisher.Limits.CheckTopic(item.Topic) != nil {
			r.skipped.Add(1)
			r.log.Warn("passed over a message whose topic may not be unpacked", "gateway", at.gateway, "topic", words.Clip(item.Topic, maxSentence))
			continue
		}
		var m message.Message
		if r.envelopes {
			m = wrapped(at.gateway, *item)
		} else {
			m = stamped(item)
		}
		// Where retaining is rationed, a value that this batch replaces anyway need not wait its turn.
		replaced := r.publisher.Limits.RetainedGap > 0 && i < lastRetained[m.Topic]
		m.Retain = m.Retain && !replaced && r.out.Retains(len(m.Payload))
		if err := r.out.Send(ctx, m); err != nil {
			return err
		}
		r.sent[at.gateway].add(id)
		r.inFlight = append(r.inFlight, unconfirmed{at.gateway, id})
		if r.sendAlone {
			if err := r.out.Flush(ctx); err != nil {
				return err
			}
			r.sendAlone = false
		}
	}
	r.settle()
	return nil
}

// settle notes what the broker has confirmed since the last call.
func (r *unpacking) settle() {
	count := r.out.Confirmed() - r.confirmed
	for _, s := range r.inFlight[:count] {
		r.arrived[s.gateway].add(s.id)
	}
	r.inFlight, r.confirmed = r.inFlight[count:], r.confirmed+count
	r.republished.Add(count)
}

func (r *unpacking) load(gateway string) error {
	if r.sent[gateway] != nil {
		return nil
	}
	var (
		encoded       []byte
		sent, arrived idSet
	)
	err := r.store.db.QueryRow("SELECT seen FROM unpacked WHERE gateway = ?", gateway).Scan(&encoded)
	if err == nil {
		err = errors.Join(json.Unmarshal(encoded, &sent), json.Unmarshal(encoded, &arrived))
	}
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	r.sent[gateway], r.arrived[gateway] = &sent, &arrived
	return nil
}

func (u *unpacker) save(arrived map[string]*idSet) error {
	return u.store.commit(func(tx *sql.Tx) error {
		for gateway, ids := range arrived {
			ids.trim(maxUnpackedRuns)
			if _, err := tx.Exec("REPLACE INTO unpacked VALUES (?, ?)", gateway, marshal(ids)); err != nil {
				return err
			}
		}
		// A replaced row is the newest, so this forgets the gateways longest silent.
		_, err := tx.Exec("DELETE FROM unpacked WHERE rowid <= (SELECT rowid FROM unpacked ORDER BY rowid DESC LIMIT 1 OFFSET ?)", u.maxGateways)
		return err
	})
}
