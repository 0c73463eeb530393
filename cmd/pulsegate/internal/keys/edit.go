package keys

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Edit lets change alter the keys in a file, as textfile.Edit does its text.
func Edit(path, stateDir string, change func(Set) error) error {
	return textfile.Edit(path, stateDir, func(text string) (string, error) {
		file, err := parse(path, text)
		if err != nil {
			return "", err
		}
		err = change(file.keys)
		return string(file.render()), err
	})
}

func (f *keyFile) render() []byte {
	var out bytes.Buffer
	added := maps.Clone(f.keys)
	for _, line := range f.lines {
		key, kept := f.keys[line.identity]
		delete(added, line.identity)
		switch {
		case bytes.Equal(key, line.key):
			fmt.Fprintln(&out, line.text)
		case kept && line.comment != "":
			fmt.Fprintf(&out, "%s:%x #%s\n", line.identity, key, line.comment)
		case kept:
			fmt.Fprintf(&out, "%s:%x\n", line.identity, key)
		}
	}
	for _, identity := range slices.Sorted(maps.Keys(added)) {
		fmt.Fprintf(&out, "%s:%x\n", identity, added[identity])
	}
	return out.Bytes()
}
