package migrate

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// document is TOML that is laid out as a person would write it.
type document struct {
	strings.Builder
	header string // of a table that is left out unless something is set in it
}

func (d *document) comment(text string) { fmt.Fprintf(d, "# %s\n", words.Safe(text)) }

func (d *document) table(header string) { d.header = header }

// set leaves out an empty value, which is always the key's default.
func (d *document) set(key, value string) {
	if value != "" {
		d.write(key, quote(value))
	}
}

func (d *document) setFlag(key string, value bool) {
	if value {
		d.write(key, "true")
	}
}

func (d *document) setNumber(key string, value int64) {
	if value > 0 {
		d.write(key, fmt.Sprint(value))
	}
}

func (d *document) setList(key string, values ...string) {
	const longLine = 100
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	switch line := strings.Join(quoted, ", "); {
	case len(line) > longLine && len(values) > 1:
		d.write(key, "[\n  "+strings.Join(quoted, ",\n  ")+",\n]")
	case line != "":
		d.write(key, "["+line+"]")
	}
}

func (d *document) write(key, value string) {
	if d.header != "" {
		fmt.Fprintf(d, "\n%s\n", d.header)
		d.header = ""
	}
	fmt.Fprintf(d, "%s = %s\n", key, value)
}

// A JSON string is also a TOML one.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // cannot fail on a string
	return strings.TrimSpace(quoted.String())
}
