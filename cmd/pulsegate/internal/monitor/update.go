package monitor

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/client"
)

// update is what one message from the broker does to the fleet. An error other
// than errStore says why the message was ignored.
type update func(*fleet) error

// updatesOf decodes a burst on every core, since that is most of the work.
func updatesOf(deliveries []client.Delivery, now time.Time) []update {
	updates := make([]update, len(deliveries))
	var decoders sync.WaitGroup
	share := len(deliveries)/runtime.GOMAXPROCS(0) + 1
	for first := 0; first < len(deliveries); first += share {
		decoders.Go(func() {
			for i := first; i < min(first+share, len(deliveries)); i++ {
				updates[i] = updateOf(deliveries[i], now)
			}
		})
	}
	decoders.Wait()
	return updates
}

func updateOf(delivery client.Delivery, now time.Time) update {
	u, err := parseUpdate(delivery, now)
	if err != nil {
		return func(*fleet) error { return err }
	}
	return u
}

func parseUpdate(delivery client.Delivery, now time.Time) (update, error) {
	if delivery.Oversize > 0 { // its payload was skipped, and must not pass for a clearing
		return nil, fmt.Errorf("it is larger than %d KiB", maxReport>>10)
	}
	at, err := parseAddress(delivery.Topic)
	if err != nil {
		return nil, err
	}
	name, payload, retained := delivery.Topic, delivery.Payload, delivery.Retain
	switch cleared := len(payload) == 0; {
	case name == report.StatusTopic(at.gateway) && cleared:
		return func(f *fleet) error { f.forgetGateway(at.gateway, now); return nil }, nil
	case name == report.StatusTopic(at.gateway):
		status, err := parseStatus(at, payload)
		return func(f *fleet) error { return f.applyStatus(status, retained, now) }, err
	case name == report.EventsTopic(at.gateway):
		e, err := parseEvent(at, payload, report.Time{Time: now})
		return func(f *fleet) error { return f.applyEvent(e, now) }, err
	case name != report.DeviceTopic(at.gateway, at.device):
		return nil, errors.New("it is not on a report's topic")
	case cleared:
		return func(f *fleet) error { f.forgetDevice(at, now); return nil }, nil
	}
	v, err := parseVerdict(at, payload, report.Time{Time: now})
	k := newStored(v)
	return func(f *fleet) error { return f.applyVerdict(k, retained, now) }, err
}
