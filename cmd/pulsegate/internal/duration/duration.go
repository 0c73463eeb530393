// Package duration reads and writes durations as people do, with days, weeks
// and years, which package time lacks.
package duration

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var units = []struct {
	name   string
	length time.Duration
}{{"y", 365 * day}, {"w", 7 * day}, {"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}

// form has a group for each of units.
var form = regexp.MustCompile(`^(?:(\d+)y)?(?:(\d+)w)?(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?(?:(\d+)ms)?$|^0$`)

// Parse takes whole numbers with units, the largest first, as in "1m30s" or "30d".
func Parse(text string) (time.Duration, error) {
	groups := form.FindStringSubmatch(strings.ReplaceAll(text, " ", ""))
	if groups == nil || groups[0] == "" {
		return 0, fmt.Errorf(`%q is not a duration; write whole numbers with units, as "500ms", "1m30s" or "30d"`, text)
	}
	var total time.Duration
	for i, unit := range units {
		n, _ := strconv.ParseInt(groups[i+1], 10, 64) // zero if absent, and the largest if too large
		if time.Duration(n) > (math.MaxInt64-total)/unit.length {
			return 0, fmt.Errorf("%q is too long a duration", text)
		}
		total += time.Duration(n) * unit.length
	}
	return total, nil
}

// Format returns what Parse takes. It uses years and weeks only where they fit exactly.
func Format(d time.Duration) string {
	var text string
	for _, unit := range units {
		if d >= unit.length && (unit.length <= day || d%unit.length == 0) {
			text += fmt.Sprint(int64(d/unit.length), unit.name)
			d %= unit.length
		}
	}
	if text == "" {
		return "0s"
	}
	return text
}
