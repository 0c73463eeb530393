package monitor

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// take acknowledges deliveries only once what they changed has been printed and
// is in the state file, so a crash may repeat a line but cannot lose one. It
// returns when it is next to be called, even with nothing.
func (m *Monitor) take(c *client.Client, deliveries []client.Delivery) (next time.Time, err error) {
	if err := m.apply(deliveries); err != nil {
		return next, err
	}
	m.mu.Lock()
	next, err = m.fleet.advance(time.Now())
	m.mu.Unlock()
	if err != nil {
		return next, client.Fatal(err)
	}
	if err := m.announce(); err != nil {
		return next, err
	}
	c.Ack(deliveries)
	return next, nil
}

func (m *Monitor) apply(deliveries []client.Delivery) error {
	updates := updatesOf(deliveries, time.Now())
	m.mu.Lock()
	defer m.mu.Unlock()
	m.received.Add(int64(len(deliveries)))
	for i, delivery := range deliveries {
		err := updates[i](&m.fleet)
		if errors.Is(err, errStore) {
			return client.Fatal(err)
		}
		if err != nil {
			m.ignored.Add(1)
			m.config.Log.Warn("ignored a message", "topic", words.Clip(delivery.Topic, maxSentence), "reason", words.Clip(err.Error(), maxSentence))
		}
	}
	return nil
}

func (m *Monitor) announce() error {
	m.mu.Lock()
	changes, statuses := m.fleet.takeChanges(), m.fleet.takeStatuses()
	m.mu.Unlock()
	if m.silent {
		return nil
	}
	var recorded errgroup.Group
	if len(changes)+len(statuses) > 0 {
		m.record(changes, statuses)
		recorded.Go(m.history.Commit) // beside what follows, which takes as long
	}
	var calls [][]byte
	for _, c := range changes {
		m.print(c)
		if m.webhook != nil && c.urgent() {
			calls = append(calls, c.appendJSON(nil))
		}
	}
	if err := m.out.Flush(); err != nil {
		return client.Fatal(errors.Join(err, recorded.Wait()))
	}
	m.mu.Lock()
	dropped, err := m.fleet.save(calls, recorded.Wait)
	m.mu.Unlock()
	if err := cmp.Or(recorded.Wait(), err); err != nil {
		return client.Fatal(err)
	}
	if calls != nil {
		m.webhook.queued(dropped)
	}
	return nil
}

// print leaves errors to the next Flush. As text, a gateway's one line speaks
// for all the devices behind it.
func (m *Monitor) print(c change) {
	switch {
	case m.config.JSON:
		_, _ = m.out.Write(append(c.appendJSON(m.out.AvailableBuffer()), '\n'))
	case !c.Derived:
		_, _ = m.out.WriteString(c.line(m.paint) + "\n")
	}
}
