package bridge

import (
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// encoder turns entries into publishes. What it returns is valid until its next call.
type encoder struct {
	config Config
	clock  *clock.Clock
	limits cloud.Limits
	link   *link.Link

	stream     uint64
	streamText string
	out        message.Message
	properties message.Properties
	user       []message.UserProperty
	payload    []byte
	batch      format.Batch
}

func newEncoder(config Config, c *clock.Clock, out *publisher) *encoder {
	return &encoder{config: config, clock: c, limits: out.limits, link: out.conn.Link, batch: format.Batch{Smallest: config.Metered}}
}

// entry works out how a record goes up. What is too large for a reader of batches goes by itself.
func (c *encoder) entry(r buffer.Record) entry {
	e := entry{Record: r}
	if !r.Own {
		e.route = c.config.Routes.Find(r.Topic)
		e.batched = c.config.Format == Batch && len(e.Payload) <= format.MaxBatched && e.size()-len(e.Payload) <= maxBatchBytes
	}
	return e
}

// item is e as the cloud should see it.
func (c *encoder) item(e *entry) format.Item {
	if e.ID.Stream != c.stream || c.streamText == "" {
		c.stream = e.ID.Stream
		c.streamText, _, _ = strings.Cut(e.ID.String(), ":")
	}
	it := format.Item{Message: e.Message, Stream: c.streamText, N: e.ID.N}
	var certain bool
	it.Time, certain = c.clock.Wall(e.Received)
	it.Uncertain = !certain
	it.Topic = e.upstreamTopic()
	if e.Properties != nil {
		p := *e.Properties
		p.User = format.WithoutStamps(p.User)
		if p.Expires && p.Expiry > 0 {
			p.Expiry -= uint32(min(c.clock.Age(e.Received)/time.Second, time.Duration(p.Expiry-1)))
		}
		it.Properties = &p
	}
	return it
}

// encode returns the publish for the first of entries, or in a batch for as many
// of them as fit, and how many that is. None of them has expired.
//
// A restoration's batches have a stream of their own. A reader that drops the ids
// that it knows would otherwise never put the values back.
func (c *encoder) encode(entries []entry, restoration uint64) (*message.Message, int) {
	if !entries[0].batched {
		return c.single(&entries[0]), 1
	}
	for {
		count := 0
		for count < len(entries) {
			it := c.item(&entries[count])
			if restoration != 0 {
				it.FirstID, it.Stream, it.N = it.ID(), strconv.FormatUint(restoration, 36), uint64(entries[count].Position)
			}
			added := c.batch.Add(&it)
			if !added {
				break
			}
			count++
		}
		c.out = message.Message{Topic: format.BatchTopic(c.config.Gateway), QoS: 1, Payload: c.batch.Finish(c.config.Gateway)}
		if count == 1 || c.link.PacketSize(&c.out) <= maxBatchPacket(&c.limits) {
			return &c.out, count
		}
		entries = entries[:count/2]
	}
}

func (c *encoder) single(e *entry) *message.Message {
	it := c.item(e)
	if c.config.Format == Envelope && !e.Own {
		c.payload = format.Wrap(c.payload, c.config.Gateway, &it)
	}
	c.out = it.Message
	c.out.QoS, c.out.Retain = 1, it.Retain && !e.replaced && c.limits.Retains(len(it.Payload))
	c.properties = message.Properties{}
	if it.Properties != nil {
		c.properties = *it.Properties
	}
	if c.link.Version() == link.V5 {
		c.user = it.AppendStamps(append(c.user[:0], c.properties.User...))
		c.properties.User, c.out.Properties = c.user, &c.properties
	}
	return &c.out
}
