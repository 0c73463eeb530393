package config

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/duration"
)

// Size is a number of bytes, or of bytes a second, written as "256MiB" or "100KB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	written := strings.TrimSpace(string(text))
	n, err := humanize.ParseBytes(strings.TrimSuffix(written, "/s"))
	// To some writers "1,5MB" is a tenth of what the parser makes of it.
	if err != nil || n > math.MaxInt64 || strings.Contains(written, ",") {
		return fmt.Errorf(`%q is not a size; write it as "512", "100KB" or "1.5MiB"`, written)
	}
	*s = Size(n)
	return nil
}

// String returns the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	for _, unit := range []struct {
		name  string
		bytes Size
	}{{"GB", 1e9}, {"GiB", 1 << 30}, {"MB", 1e6}, {"MiB", 1 << 20}, {"KB", 1e3}, {"KiB", 1 << 10}} {
		if s != 0 && s%unit.bytes == 0 {
			return fmt.Sprintf("%d%s", s/unit.bytes, unit.name)
		}
	}
	return fmt.Sprintf("%d", s)
}

// Duration is written as "500ms", "1m30s" or "30d".
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := duration.Parse(string(text))
	if err == nil {
		*d = Duration(parsed)
	}
	return err
}

func (d Duration) String() string { return duration.Format(time.Duration(d)) }

// Secret is a setting that is never shown.
type Secret string
