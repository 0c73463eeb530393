package alert

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/hook"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Sender keeps one receiver up to date.
type Sender struct {
	receiver Receiver
	file     string // holds what the receiver has been told
	log      *slog.Logger
	tracker  tracker
	repeated time.Time
	failure  atomic.Pointer[error]
}

// NewSender returns a sender for problems that last at least after. It goes on
// from what an earlier one left in dir.
func NewSender(r Receiver, after time.Duration, dir string, log *slog.Logger) (*Sender, error) {
	digest := sha256.Sum256([]byte(r.url))
	s := &Sender{
		receiver: r, file: filepath.Join(dir, fmt.Sprintf("alerts-%s-%x.json", r.format, digest[:4])),
		log: log.With("receiver", r.String()), tracker: tracker{after: after, problems: map[ID]*tracked{}},
	}
	var told []*tracked
	saved, err := os.ReadFile(s.file)
	if err == nil {
		err = json.Unmarshal(saved, &told)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; remove it, and open problems are told again", s.file, err)
	}
	for _, p := range told {
		s.tracker.problems[p.ID] = p
	}
	return s, nil
}

// Run looks at the problems until ctx ends. It never gives up on a receiver.
func (s *Sender) Run(ctx context.Context, problems func(time.Time) []Problem) {
	retry := backoff.Backoff{First: time.Second, Max: time.Minute}
	var notBefore time.Time
	for interval := min(max(s.tracker.gather(), 50*time.Millisecond), 2*time.Second); wake.After(ctx, interval); {
		now := time.Now()
		s.tracker.observe(problems(now), now)
		n, due := s.tracker.notice(now)
		if now.After(notBefore) {
			err := s.update(ctx, n, due, now)
			s.failure.Store(&err)
			if err == nil {
				retry.Reset()
				continue
			}
			refusal, _ := errors.AsType[hook.Refusal](err)
			notBefore = time.Now().Add(max(refusal.RetryAfter, retry.Next()))
			if ctx.Err() == nil {
				s.log.Warn("an alert was not delivered; retrying", "error", err)
			}
		}
		news := due && s.tracker.missed(n)
		if news {
			s.save()
		}
	}
}

func (s *Sender) update(ctx context.Context, n Notice, due bool, now time.Time) error {
	if !due {
		return s.repeat(ctx, n, now)
	}
	if err := s.receiver.Send(ctx, n, now); err != nil {
		return err
	}
	s.repeated = now
	s.tracker.delivered(n, now)
	s.save()
	return nil
}

func (s *Sender) save() {
	lasting, _ := json.Marshal(s.tracker.lasting()) // cannot fail on this type
	if err := textfile.Write(s.file, filepath.Dir(s.file), lasting); err != nil {
		s.log.Warn("a restart will repeat the last alert", "error", err)
	}
}

// repeat renews what Alertmanager already knows. News renews it too, soon enough.
func (s *Sender) repeat(ctx context.Context, n Notice, now time.Time) error {
	if s.receiver.format != Alertmanager || !n.isEmpty() || len(n.Open) == 0 || now.Sub(s.repeated) < repeatEvery {
		return nil
	}
	err := s.receiver.Send(ctx, n, now)
	if err == nil {
		s.repeated = now
	}
	return err
}

// Failure says why the last call failed, if it did.
func (s *Sender) Failure() error {
	if err := s.failure.Load(); err != nil && *err != nil {
		return fmt.Errorf("alerts do not reach %v: %w", s.receiver, *err)
	}
	return nil
}

// Send makes one call.
func (r Receiver) Send(ctx context.Context, n Notice, now time.Time) error {
	header, body := r.encode(n, now)
	return hook.Post(ctx, r.url, header, body)
}
