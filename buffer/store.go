// Package buffer is all that the gateway keeps on disk.
package buffer

import (
	"context"
	"iter"
	"time"

	"github.com/pulsegate/pulsegate/buffer/clock"
	"github.com/pulsegate/pulsegate/buffer/report"
)

type Store struct{}
type Reader struct{}

type Stats struct {
	report.BufferHealth
	Waiting      [laneCount]int64 // messages, by Lane
	Capacity     int64            // the bytes that the backlog may take
	Refused      int64            // QoS 1 and 2 messages turned away since the start
	Commits      int64            // since the start
	BytesWritten int64            // since the start
	Previous     PreviousRun
}

type PreviousRun struct {
	Clean    bool
	LastSeen clock.Stamp // zero if this is the first run
}

type Summary struct {
	Tally
	Devices []DeviceTally // most messages first; the gateway's reports have no name
}
type Tally struct {
	Messages, PayloadBytes int64
	Oldest, Newest         clock.Stamp
}
type DeviceTally struct {
	Device string
	Tally
}
type DeadLetter struct {
	Record
	Reason string
	Died   clock.Stamp
}

func Open(Options) (*Store, error)                                           { return nil, ErrUnavailable }
func (s *Store) Run(ctx context.Context) error                               { return nil }
func (s *Store) Close() error                                                { return nil }
func (s *Store) Reconfigure(maxSize int64, ackDelay time.Duration)           {}
func (s *Store) Stats() Stats                                                { return Stats{} }
func (s *Store) Warnings() []report.Warning                                  { return nil }
func (s *Store) Ping(ctx context.Context) error                              { return nil }
func (s *Store) Submit(*Change) (*Commit, error)                             { return nil, ErrUnavailable }
func (s *Store) Hurry()                                                      {}
func (s *Store) Flush() error                                                { return nil }
func (s *Store) Scan(Table, func(key string, value []byte) error) error      { return nil }
func (s *Store) StateRoom() int64                                            { return 0 }
func (s *Store) Report(report.Report)                                        {}
func (s *Store) NoteDropped(cause string, count int64, from, to clock.Stamp) {}
func (s *Store) NewReader(Lane) *Reader                                      { return nil }
func (r *Reader) Next(dst []Record) (int, error)                             { return 0, nil }
func (s *Store) Appended() <-chan struct{}                                   { return nil }
func (s *Store) Ack(Lane, Position)                                          {}
func (s *Store) DeadLetter(r Record, reason string) error                    { return nil }
func (s *Store) Backlog() iter.Seq2[Record, error]                           { return nil }
func (s *Store) Summarize(ctx context.Context) (Summary, error)              { return Summary{}, nil }
func (s *Store) DeadLetters() iter.Seq2[DeadLetter, error]                   { return nil }
func (s *Store) RetryDeadLetters(ids ...ID) (int, error)                     { return 0, nil }
func (s *Store) DropDeadLetters(ids ...ID) (int, error)                      { return 0, nil }
func (s *Store) SetAside() []string                                          { return nil }
func (s *Store) Import(ctx context.Context, path string) (int64, error)      { return 0, nil }
