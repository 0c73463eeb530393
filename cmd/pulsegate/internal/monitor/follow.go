package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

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
