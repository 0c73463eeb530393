package words

import (
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Name is Safe for the name of a device or a gateway. It quotes one whose spaces
// could not be seen, so that no two names look alike.
func Name(name string) string {
	if strings.Join(strings.Fields(name), " ") == name && !strings.HasPrefix(name, `"`) {
		return Safe(name)
	}
	return strconv.Quote(name)
}

// Columns returns how many columns of a terminal text takes.
func Columns(text string) (n int) {
	for _, r := range text {
		switch {
		case r < unicode.MaxASCII:
			n++
		case unicode.In(r, unicode.Mn, unicode.Me):
		case width.LookupRune(r).Kind() == width.EastAsianWide, width.LookupRune(r).Kind() == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}
