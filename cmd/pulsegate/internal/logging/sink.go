package logging

import (
	"fmt"
	"io"
	"log/slog"
	"log/syslog"
	"os"

	"github.com/coreos/go-systemd/v22/journal"
)

// Sink takes each line, without its time and level, which it may add from the record.
type Sink func(record slog.Record, line string) error

// Stderr returns standard error. Under systemd each line carries its level for
// the journal in place of a time.
func Stderr() Sink {
	if toJournal, _ := journal.StderrIsJournalStream(); toJournal {
		return Journal(os.Stderr)
	}
	return Text(os.Stderr)
}

// Text puts the time and level before each line.
func Text(w io.Writer) Sink {
	return func(record slog.Record, line string) error {
		_, err := fmt.Fprintln(w, timed(record)+line)
		return err
	}
}

func timed(record slog.Record) string {
	return fmt.Sprintf("%s %-5s ", record.Time.Format("2006-01-02 15:04:05.000"), record.Level)
}

// Journal puts the level before each line, as systemd reads it.
func Journal(w io.Writer) Sink {
	return func(record slog.Record, line string) error {
		_, err := fmt.Fprintf(w, "<%d>%s\n", priority(record.Level), line)
		return err
	}
}

// Syslog sends each line to the system's log with its level, and to standard
// error while that is not running. procd calls all of standard error an error.
func Syslog() Sink {
	var system *syslog.Writer
	return func(record slog.Record, line string) (err error) {
		if system == nil {
			system, err = syslog.New(syslog.LOG_DAEMON, "pulsegate")
		}
		if err == nil {
			err = map[syslog.Priority]func(string) error{
				syslog.LOG_ERR: system.Err, syslog.LOG_WARNING: system.Warning, syslog.LOG_INFO: system.Info, syslog.LOG_DEBUG: system.Debug,
			}[priority(record.Level)](line)
		}
		if err != nil {
			return Text(os.Stderr)(record, line)
		}
		return nil
	}
}

func priority(level slog.Level) syslog.Priority {
	switch {
	case level >= slog.LevelError:
		return syslog.LOG_ERR
	case level >= slog.LevelWarn:
		return syslog.LOG_WARNING
	case level >= slog.LevelInfo:
		return syslog.LOG_INFO
	}
	return syslog.LOG_DEBUG
}
