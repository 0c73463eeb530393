package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// AWS IoT Core allows 50 subscriptions on a connection.
const namesAtOnce = 48

// fetchByName asks for retained reports topic by topic, since some brokers give
// none to a wildcard. It asks for the topics in the config, and for all that the
// monitor knew if its session is new: otherwise it has missed nothing.
func (m *Monitor) fetchByName(ctx context.Context, sessionKept bool) error {
	statuses, verdicts := m.namesToFetch(sessionKept)
	if len(statuses)+len(verdicts) == 0 {
		return nil
	}
	c, err := client.Connect(ctx, m.refetcher())
	if err != nil {
		return err
	}
	defer c.Disconnect()
	found, err := m.fetch(ctx, c, statuses)
	if err == nil && (found > 0 || len(m.config.Topics) > 0) { // or else the broker retains nothing
		_, err = m.fetch(ctx, c, verdicts)
	}
	return err
}

func (m *Monitor) namesToFetch(sessionKept bool) (statuses, verdicts []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range m.config.Topics {
		at, err := parseAddress(name)
		switch {
		case err != nil: // a device's own retained message
		case name == report.StatusTopic(at.gateway):
			statuses = append(statuses, name)
		case name == report.DeviceTopic(at.gateway, at.device):
			verdicts = append(verdicts, name)
		}
	}
	if !sessionKept {
		for _, g := range m.fleet.gateways {
			statuses = append(statuses, report.StatusTopic(g.name))
			for name := range g.devices {
				verdicts = append(verdicts, report.DeviceTopic(g.name, name))
			}
		}
	}
	slices.Sort(statuses)
	slices.Sort(verdicts)
	return slices.Compact(statuses), slices.Compact(verdicts)
}

func (m *Monitor) fetch(ctx context.Context, c *client.Client, names []string) (found int, err error) {
	for some := range slices.Chunk(names, namesAtOnce) {
		if err := c.SubscribeAll(ctx, some); err != nil {
			return found, err
		}
		for end, due := time.Now().Add(replayPause), found+len(some); found < due && time.Now().Before(end); {
			deliveries, err := receiveUntil(ctx, c, end)
			if err != nil {
				return found, err
			}
			deliveries = onlyRetained(deliveries)
			found += len(deliveries)
			if err := m.applyAndAnnounce(deliveries); err != nil {
				return found, err
			}
		}
		if err := c.Unsubscribe(ctx, some); err != nil {
			return found, err
		}
	}
	return found, nil
}
