package monitor

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

const (
	// So many verdicts are asked for at once. A site's follow the answer to its
	// request, so twice as many may be on their way: Mosquitto's default queue.
	verdictsAtOnce = 500
	// However small the sites, no more requests than this are unanswered.
	requestsAtOnce = 20
)

// refetch asks for the verdicts that did not fit the broker's queue: gateway by
// gateway, at QoS 0, on a connection whose overflow costs no live message.
func (m *Monitor) refetch(ctx context.Context) error {
	sites := m.incompleteSites()
	if len(sites) == 0 {
		return nil
	}
	c, err := client.Connect(ctx, m.refetcher())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var asking errgroup.Group
	var asked atomic.Bool
	asking.Go(func() error {
		defer asked.Store(true)
		return askForVerdicts(ctx, c, sites)
	})
	err = replay(ctx, c, asked.Load, func(deliveries []client.Delivery) error { return m.applyAndAnnounce(onlyRetained(deliveries)) })
	cancel()
	c.Disconnect()
	return cmp.Or(err, asking.Wait())
}

// incompleteSites returns those whose verdicts have not all come, with the number that each has.
func (m *Monitor) incompleteSites() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	sites := map[string]int{}
	for _, g := range m.fleet.gateways {
		if g.missing() > 0 || g.replayed < g.expected {
			sites[g.name] = max(len(g.devices), len(g.devices)+g.missing())
		}
	}
	return sites
}

// askForVerdicts does not wait for each answer, which can take a round trip and a delayed acknowledgement.
func askForVerdicts(ctx context.Context, c *client.Client, sites map[string]int) error {
	var requests errgroup.Group
	requests.SetLimit(requestsAtOnce)
	window := semaphore.NewWeighted(verdictsAtOnce)
	for name, devices := range sites {
		weight := int64(min(devices, verdictsAtOnce))
		if window.Acquire(ctx, weight) != nil {
			break // the connection's reader says why
		}
		requests.Go(func() error {
			defer window.Release(weight)
			return c.Subscribe(ctx, 0, report.DeviceTopic(name, "+"))
		})
	}
	return requests.Wait()
}

func onlyRetained(deliveries []client.Delivery) []client.Delivery {
	return slices.DeleteFunc(deliveries, func(d client.Delivery) bool { return !d.Retain })
}

func (m *Monitor) applyAndAnnounce(deliveries []client.Delivery) error {
	if err := m.apply(deliveries); err != nil {
		return err
	}
	return m.announce()
}

// refetcher connects beside the monitor's session, and keeps none.
func (m *Monitor) refetcher() client.Options {
	o := m.reports.Broker
	o.ClientID, o.Clean, o.SessionExpiry = o.ClientID+"r", true, 0
	return o
}
