package monitor

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/buffer/topic"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// unpacker republishes what batches hold. It has a session of its own, so that
// a backlog of batches never delays a verdict. It publishes on yet another
// connection, where acknowledgements do not queue behind unread batches.
type unpacker struct {
	batches     *client.Subscription
	publisher   client.Options
	filters     []string
	maxGateways int
	store       *store
	log         *slog.Logger

	republished, skipped atomic.Int64
}

func newUnpacker(broker client.Options, store *store, config Config) *unpacker {
	reader, publisher := broker, broker
	reader.ClientID += "b"
	publisher.ClientID, publisher.Clean, publisher.SessionExpiry = broker.ClientID+"p", true, 0
	return &unpacker{
		batches:   &client.Subscription{Broker: reader, Filters: []string{format.BatchTopic("+")}, QoS: 1, Patient: true, Log: config.Log},
		publisher: publisher, filters: config.Unpack, maxGateways: config.MaxGateways, store: store, log: config.Log,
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

// sent is a message on its way, with the marks to raise once it has arrived.
type sent struct {
	gateway string
	id      mark
}

// republish returns once the broker has taken all that the batches hold. Even
// if it fails, it remembers how far it got, so that a redelivery repeats nothing.
func (u *unpacker) republish(ctx context.Context, out *client.Client, deliveries []client.Delivery) error {
	run := unpacking{unpacker: u, out: out, confirmed: out.Confirmed(), sent: map[string]*marks{}, arrived: map[string]*marks{}}
	var err error
	for _, delivery := range deliveries {
		if err = run.send(ctx, delivery.Message); err != nil {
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
		return fmt.Errorf("a batch waits on the broker, as %w; if its topic is unwanted, see --unpack-only", err)
	}
	return err
}

// unpacking is the state of one call of republish.
type unpacking struct {
	*unpacker
	out           *client.Client
	sent, arrived map[string]*marks // by gateway
	inFlight      []sent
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
		r.log.Warn("ignored a batch", "topic", clip(batch.Topic, maxSentence), "reason", clip(err.Error(), maxSentence))
		return nil
	}
	if err := r.load(at.gateway); err != nil {
		return client.Fatal(storeFault(err))
	}
	for i := range items {
		item := &items[i]
		id := mark{clip(item.Stream, maxCode), item.N}
		if r.sent[at.gateway].covers(id) {
			continue
		}
		if !r.allows(at.gateway, item.Topic) {
			r.skipped.Add(1)
			r.log.Warn("passed over a message whose topic may not be unpacked", "gateway", at.gateway, "topic", clip(item.Topic, maxSentence))
			continue
		}
		if err := r.out.Send(ctx, stamped(item)); err != nil {
			return err
		}
		r.sent[at.gateway].raise(id)
		r.inFlight = append(r.inFlight, sent{at.gateway, id})
	}
	r.settle()
	return nil
}

// settle raises the marks of what the broker has confirmed since the last call.
func (r *unpacking) settle() {
	count := r.out.Confirmed() - r.confirmed
	for _, s := range r.inFlight[:count] {
		r.arrived[s.gateway].raise(s.id)
	}
	r.inFlight, r.confirmed = r.inFlight[count:], r.confirmed+count
	r.republished.Add(count)
}

// allows keeps a gateway from using the monitor's rights to forge reports or
// commands, to speak for the broker, or to nest batches.
func (u *unpacker) allows(gateway, name string) bool {
	if strings.HasPrefix(name, "$") || !portable(name) {
		return false
	}
	if strings.HasPrefix(name, report.Root+"/") {
		rest, own := strings.CutPrefix(name, report.Root+"/"+gateway+"/")
		kind, _, _ := strings.Cut(rest, "/")
		if !own || slices.Contains([]string{"status", "events", "devices", "batch", "cmd"}, kind) {
			return false
		}
	}
	return slices.ContainsFunc(u.filters, func(filter string) bool { return topic.Match(filter, name) })
}

// stamped returns the message as the raw format would have sent it, less any
// property over which a broker would close the connection, again and again.
func stamped(item *format.Item) message.Message {
	var p message.Properties
	if item.Properties != nil {
		p = *item.Properties
	}
	p.UTF8 = p.UTF8 && utf8.Valid(item.Payload)
	if !portable(p.ContentType) {
		p.ContentType = ""
	}
	if !portable(p.ResponseTopic) || strings.ContainsAny(p.ResponseTopic, "+#") {
		p.ResponseTopic = ""
	}
	if len(p.CorrelationData) > maxString {
		p.CorrelationData = nil
	}
	p.User = slices.DeleteFunc(item.AppendStamps(format.WithoutStamps(p.User)), func(u message.UserProperty) bool {
		return !portable(u.Name) || !portable(u.Value)
	})
	m := item.Message
	m.Properties = &p
	return m
}

const maxString = 65535 // MQTT 5.0, 1.5.4

func portable(text string) bool {
	return len(text) <= maxString && !strings.ContainsFunc(text, topic.Unportable)
}

func (r *unpacking) load(gateway string) error {
	if r.sent[gateway] != nil {
		return nil
	}
	var (
		encoded []byte
		stored  marks
	)
	err := r.store.db.QueryRow("SELECT marks FROM unpacked WHERE gateway = ?", gateway).Scan(&encoded)
	if err == nil {
		err = json.Unmarshal(encoded, &stored)
	}
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	r.sent[gateway], r.arrived[gateway] = new(slices.Clone(stored)), &stored
	return nil
}

func (u *unpacker) save(arrived map[string]*marks) error {
	return u.store.commit(func(tx *sql.Tx) error {
		for gateway, marks := range arrived {
			encoded, _ := json.Marshal(marks) // cannot fail on this type
			if _, err := tx.Exec("REPLACE INTO unpacked VALUES (?, ?)", gateway, encoded); err != nil {
				return err
			}
		}
		// A replaced row is the newest, so this forgets the gateways longest silent.
		_, err := tx.Exec("DELETE FROM unpacked WHERE rowid <= (SELECT rowid FROM unpacked ORDER BY rowid DESC LIMIT 1 OFFSET ?)", u.maxGateways)
		return err
	})
}
