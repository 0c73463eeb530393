package edge

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// While a device goes on being held back, the log and the upstream hear so this often.
	limitedReportInterval = time.Hour
	// So many are named at a time, and of one group, which could invent names without end.
	maxLimited, maxLimitedOfSource = 64, 8
	limitedInWarning               = 3
)

// limitedDevices are those that have been held back of late.
type limitedDevices struct {
	log    *slog.Logger
	store  *buffer.Store
	timers *deadline.Schedule

	mu     sync.Mutex
	recent []*limitedDevice // oldest first
}

type limitedDevice struct {
	owner          ledger.Owner
	cause          string
	why            error
	last, reported clock.Instant
}

func (d *limitedDevice) String() string {
	return fmt.Sprintf("%s is being held back: %v", cmp.Or(d.owner.Device, d.owner.Source), d.why)
}

var (
	errDeviceRate = errors.New("it sends faster than limits.device_rate")
	errQueueFull  = errors.New("it does not take its messages, and its queue is full")
)

func (l *limitedDevices) noteShortage(a *ledger.Account, r ledger.Resource) {
	l.note(a.Owner, r.Cause(), r)
}

// note names a device, or a group, in the log, in an event and in status.
func (l *limitedDevices) note(owner ledger.Owner, cause string, why error) {
	d := l.remember(owner, cause, why, l.timers.Now)
	if d == nil {
		return
	}
	l.log.Warn("holding a device back, so that others are not hurt", "device", owner.Device, "admitted_as", owner.Source, "reason", why)
	l.store.Report(report.Report{Event: &report.Event[clock.Stamp]{
		Type: report.Limited, Time: l.timers.Stamp(), Device: owner.Device, Cause: cause, Message: d.String() + ".",
	}})
}

// remember returns the entry if it is due to be reported.
func (l *limitedDevices) remember(owner ledger.Owner, cause string, why error, now clock.Instant) *limitedDevice {
	l.mu.Lock()
	defer l.mu.Unlock()
	ofSource := 0
	for _, d := range l.recent {
		if d.owner == owner && d.cause == cause {
			d.last = now
			if now.Sub(d.reported) < limitedReportInterval {
				return nil
			}
			d.reported = now
			return d
		}
		if d.owner.Source == owner.Source && now.Sub(d.last) < warningTime {
			ofSource++
		}
	}
	l.recent = slices.DeleteFunc(l.recent, func(d *limitedDevice) bool { return now.Sub(d.last) >= warningTime })
	if len(l.recent) >= maxLimited || ofSource >= maxLimitedOfSource && owner.Device != "" {
		return nil
	}
	d := &limitedDevice{owner: owner, cause: cause, why: why, last: now, reported: now}
	l.recent = append(l.recent, d)
	return d
}

func (l *limitedDevices) warnings(now clock.Instant) []report.Warning {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sentences []string
	for _, d := range l.recent {
		if now.Sub(d.last) < warningTime {
			sentences = append(sentences, d.String()+".")
		}
	}
	if len(sentences) == 0 {
		return nil
	}
	if more := len(sentences) - limitedInWarning; more > 0 {
		sentences = append(sentences[:limitedInWarning], fmt.Sprintf("The log names %d more.", more))
	}
	return []report.Warning{{Code: "device_limited", Message: strings.Join(sentences, " ")}}
}
