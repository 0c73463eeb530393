package logging

import (
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// A burst shows the shape of a problem, and one line each half minute shows that
// it goes on, without wearing out the flash that the journal is on.
const (
	repeatBurst    = 20
	repeatInterval = 30 * time.Second
	summaryDelay   = time.Minute
)

// repeat limits one message.
type repeat struct {
	allowance *rate.Limiter
	withheld  int
}

// admit reports whether record may be written. What is withheld is counted, and
// the count is written a little later.
func (o *output) admit(record slog.Record) bool {
	r := o.repeats[record.Message]
	if r == nil {
		r = &repeat{allowance: rate.NewLimiter(rate.Every(repeatInterval), repeatBurst)}
		o.repeats[record.Message] = r
	}
	if r.allowance.Allow() {
		return true
	}
	r.withheld++
	if r.withheld == 1 {
		level, message := record.Level, record.Message
		time.AfterFunc(summaryDelay, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			_ = o.write(slog.NewRecord(time.Now(), level, message, 0), fmt.Appendf(nil, "(%d more like this were not logged)", r.withheld))
			r.withheld = 0
		})
	}
	return false
}
