package keys

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Edit lets change alter the keys in a file, as textfile.Edit does its text.
func Edit(path, stateDir string, change func(Set) error) error {
	return textfile.Edit(path, stateDir, func(text string) (string, error) {
		before, err := parse(path, text)
		if err != nil {
			return "", err
		}
		after := maps.Clone(before)
		if err := change(after); err != nil {
			return "", err
		}
		return rewrite(text, before, after), nil
	})
}

// rewrite keeps the comments, and the lines of the keys that have not changed.
func rewrite(text string, before, after Set) string {
	var out strings.Builder
	out.Grow(len(text))
	for line := range strings.Lines(text) {
		identity, _, comment := splitLine(line)
		switch key := after[identity]; {
		case bytes.Equal(key, before[identity]):
			out.WriteString(strings.TrimSuffix(line, "\n"))
			out.WriteByte('\n')
		case key != nil && comment != "":
			fmt.Fprintf(&out, "%s:%x #%s\n", identity, key, comment)
		case key != nil:
			fmt.Fprintf(&out, "%s:%x\n", identity, key)
		}
	}
	var added []string
	for identity := range after {
		if before[identity] == nil {
			added = append(added, identity)
		}
	}
	slices.Sort(added)
	for _, identity := range added {
		fmt.Fprintf(&out, "%s:%x\n", identity, after[identity])
	}
	return out.String()
}
