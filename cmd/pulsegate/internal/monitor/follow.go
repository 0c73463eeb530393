package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// MQTT does not mark the end of the retained messages, so a pause stands for it.
	replayPause = time.Second
	// Messages that are already waiting go before a deadline that has passed.
	leastWait = 50 * time.Millisecond
	// A broker that has been quiet for this long is pinged, and has as long to answer.
	// By the keepalive alone, the page would say for over a minute that all is well.
	pingAfter = 6 * time.Second
)

// follow serves one connection.
func (m *Monitor) follow(ctx context.Context, c *client.Client) error {
	m.history.Observing()
	defer func() {
		if ctx.Err() == nil {
			m.history.CutOff(time.Now().Add(-time.Since(c.Heard()))) // the wall clock may have been set since
		}
	}()
	if err := m.catchUp(ctx, c); err != nil {
		return err
	}
	var pinged time.Time
	for next := time.Now(); ; {
		deliveries, err := receiveUntil(ctx, c, earlier(next, clock.Later(c.Heard(), pinged).Add(pingAfter)))
		if err == nil && len(deliveries) == 0 {
			pinged, err = ping(c, pinged)
		}
		if err == nil {
			next, err = m.take(c, deliveries)
		}
		if err != nil {
			return err
		}
	}
}

// ping asks a quiet broker for a sign of life, and returns when it last did.
func ping(c *client.Client, pinged time.Time) (time.Time, error) {
	switch heard := c.Heard(); {
	case time.Since(clock.Later(heard, pinged)) < pingAfter:
		return pinged, nil
	case pinged.After(heard):
		return pinged, fmt.Errorf("the broker has not answered for %s", words.Age(time.Since(heard)))
	}
	pinged = time.Now()
	c.Ping()
	return pinged, nil
}

// catchUp takes what waited in the session, and all that the broker retains.
func (m *Monitor) catchUp(ctx context.Context, c *client.Client) error {
	m.mu.Lock()
	m.fleet.noteConnection(c.SessionPresent(), time.Now())
	m.mu.Unlock()
	anyRetained := false
	inForce := func() bool { return m.reports.Problem() == nil }
	err := replay(ctx, c, inForce, func(deliveries []client.Delivery) error {
		anyRetained = anyRetained || slices.ContainsFunc(deliveries, func(d client.Delivery) bool { return d.Retain })
		_, err := m.take(c, deliveries)
		return err
	})
	if err != nil {
		return err
	}
	if anyRetained {
		err = m.refetch(ctx)
	} else {
		err = m.fetchByName(ctx, c.SessionPresent())
	}
	if client.IsFatal(err) || ctx.Err() != nil {
		return err
	} else if err != nil {
		m.config.Log.Warn("cannot ask again for the verdicts that the broker left out", "error", err)
	}
	return nil
}

// replay hands over what comes until the subscriptions are in force and their retained messages have stopped.
func replay(ctx context.Context, c *client.Client, inForce func() bool, take func([]client.Delivery) error) error {
	for end := time.Now().Add(replayPause); time.Now().Before(end); {
		deliveries, err := receiveUntil(ctx, c, end)
		if err != nil {
			return err
		}
		replaying := !inForce() || slices.ContainsFunc(deliveries, func(d client.Delivery) bool { return d.Retain })
		if err := take(deliveries); err != nil {
			return err
		}
		if replaying {
			end = time.Now().Add(replayPause)
		}
	}
	return nil
}

// receiveUntil returns nothing, and no error, at the deadline.
func receiveUntil(ctx context.Context, c *client.Client, deadline time.Time) ([]client.Delivery, error) {
	waiting, cancel := context.WithTimeout(ctx, max(time.Until(deadline), leastWait))
	defer cancel()
	deliveries, err := c.Receive(waiting)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return deliveries, err
}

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
		} else if err != nil {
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
