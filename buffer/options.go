package buffer

import (
	"errors"
	"log/slog"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The bounds of Options.MaxSize.
const (
	DefaultMaxSize = 256 << 20
	MinSize        = 256 << 10
)

// Options says where a Store is and how it behaves. Dir and Clock are required.
type Options struct {
	Dir     string
	Gateway string // the id in the topics of reports
	Clock   *clock.Clock
	Log     *slog.Logger

	// MaxSize bounds the files, in bytes.
	MaxSize int64
	// AckDelay is the least time between two syncs that Hurry asks for. More
	// spares the flash, and slows a device that waits for each acknowledgement.
	AckDelay time.Duration

	// ReadOnly opens a stopped gateway's buffer, and changes none of its files.
	ReadOnly bool

	// OnReport is called for each report, with its id. No lock is held, and it
	// may be called from several goroutines. It must not block.
	OnReport func(r report.Report, id string)

	// BeforeSync, if set, is called when a transaction is about to be synced,
	// and its error fails that transaction. It stands in for a slow or bad disk.
	BeforeSync func() error
}

var (
	// ErrLocked means that another process has the directory open.
	ErrLocked = disk.ErrLocked
	// ErrFull means that the quota has no room for what was offered.
	ErrFull = errors.New("the buffer is full")
	// ErrUnavailable means that nothing can be made safe for now.
	ErrUnavailable = errors.New("the buffer cannot write to its disk")
	// ErrBusy means that too much waits in memory for the disk.
	ErrBusy = errors.New("the buffer is waiting for its disk")
)
