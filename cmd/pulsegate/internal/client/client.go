package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
)

// Client is one connection. One goroutine may send while another receives.
type Client struct {
	link    *link.Link
	inbox   *inbox
	workers sync.WaitGroup
	done    chan struct{} // closed by collectAcks, once it has set err
	err     error
	outbox
}

func newClient() *Client {
	return &Client{inbox: newInbox(), done: make(chan struct{}), outbox: outbox{progress: make(chan struct{}, 1)}}
}

// SessionPresent reports whether the broker resumed a session.
func (c *Client) SessionPresent() bool { return c.link.SessionPresent }

// Ping asks the broker for a sign of life, which Heard then shows.
func (c *Client) Ping() { c.link.Ping() }

// Heard returns when bytes last came from the broker.
func (c *Client) Heard() time.Time { return c.link.Heard() }

// Done is closed once the connection has ended or a publish has been refused.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err says why, once Done is closed.
func (c *Client) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// Subscribe waits until the broker has granted each filter, in order. Messages
// may come ahead of its answer, so another goroutine should be receiving.
func (c *Client) Subscribe(ctx context.Context, qos byte, filters ...string) error {
	for _, filter := range filters {
		denied, err := c.link.Subscribe(ctx, qos, filter)
		if err != nil {
			return fmt.Errorf("subscribing to %s: %w", filter, ended(err))
		}
		if len(denied) > 0 {
			return refused{fmt.Errorf("the broker refused the subscription to %s; check its access rules", filter)}
		}
	}
	return nil
}

// AWS IoT Core takes no more filters in one request.
const filtersPerRequest = 8

// SubscribeAll asks for many filters at QoS 0, in few requests. It passes over those that are refused.
func (c *Client) SubscribeAll(ctx context.Context, filters []string) error {
	for some := range slices.Chunk(filters, filtersPerRequest) {
		_, err := c.link.Subscribe(ctx, 0, some...)
		if err != nil {
			return fmt.Errorf("subscribing to %s: %w", some[0], ended(err))
		}
	}
	return nil
}

// Unsubscribe waits until the broker has dropped the filters.
func (c *Client) Unsubscribe(ctx context.Context, filters []string) error {
	for some := range slices.Chunk(filters, filtersPerRequest) {
		if err := c.link.Unsubscribe(ctx, some...); err != nil {
			return ended(err)
		}
	}
	return nil
}

// Retains reports whether the broker would retain a payload of this size.
func (c *Client) Retains(size int) bool { return c.link.Retain && c.pacer.Limits.Retains(size) }

// Disconnect sends DISCONNECT, so that the broker drops the will, and closes.
func (c *Client) Disconnect() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	c.inbox.close()
	c.link.Disconnect(ctx)
	c.workers.Wait()
}

// Close drops the connection without a word, as a crash would.
func (c *Client) Close() {
	c.inbox.close()
	c.link.Close()
	c.workers.Wait()
}

// ended puts the end of a connection into words.
func ended(err error) error {
	if _, ok := errors.AsType[*link.Refusal](err); ok {
		return fmt.Errorf("the broker ended the connection: %w", err)
	}
	if link.ClosedByPeer(err) {
		return errors.New("the broker closed the connection")
	}
	return err
}
