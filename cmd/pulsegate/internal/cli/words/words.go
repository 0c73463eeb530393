// Package words puts figures and other people's text into a form that reads
// well, and safely, on a terminal.
package words

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Age gives a duration in its two largest units, such as "4m 10s" or "3d".
func Age(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return twoUnits(d/time.Minute, "m", d%time.Minute/time.Second, "s")
	case d < day:
		return twoUnits(d/time.Hour, "h", d%time.Hour/time.Minute, "m")
	}
	return twoUnits(d/day, "d", d%day/time.Hour, "h")
}

func twoUnits(large time.Duration, largeUnit string, small time.Duration, smallUnit string) string {
	if small == 0 {
		return fmt.Sprintf("%d%s", large, largeUnit)
	}
	return fmt.Sprintf("%d%s %d%s", large, largeUnit, small, smallUnit)
}

// Count groups digits: "12,400".
func Count[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// Plural counts a noun: "1 message", "1,200 messages".
func Plural[N int | int64](n N, noun string) string {
	return Count(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// Bytes gives a size in binary units: "48 KiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Code turns a code such as "no_carrier" into words.
func Code[S ~string](code S) string { return Safe(strings.ReplaceAll(string(code), "_", " ")) }

// Safe escapes whatever in s could move the cursor or start a line.
func Safe(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return s
	}
	quoted := strconv.QuoteToGraphic(s)
	return quoted[1 : len(quoted)-1]
}

// Clip cuts text that is longer than size bytes, and marks the cut.
func Clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}

// SafeLines is Safe for text whose own line breaks are meant.
func SafeLines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Safe(line)
	}
	return strings.Join(lines, "\n")
}

// Width is the terminal that output is laid out for.
const Width = 80

// Hang returns lead followed by text, folded to Width under its own first word.
func Hang(lead, text string) string {
	indent := utf8.RuneCountInString(lead)
	var out strings.Builder
	out.WriteString(lead)
	column := indent
	for i, word := range strings.Fields(Safe(text)) {
		length := utf8.RuneCountInString(word)
		if i > 0 && column+1+length > Width {
			out.WriteString("\n" + strings.Repeat(" ", indent))
			column = indent
		} else if i > 0 {
			out.WriteByte(' ')
			column++
		}
		out.WriteString(word)
		column += length
	}
	return out.String()
}
