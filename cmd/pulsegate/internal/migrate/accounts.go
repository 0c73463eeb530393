package migrate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// accounts are the lines of a password or key file: each name, with its hash or key.
type accounts map[string]string

func parseAccounts(text string) accounts {
	a := accounts{}
	for entry := range mosquitto.Entries("", text) {
		a[entry.Name] = entry.Value
	}
	return a
}

func (a accounts) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a)) {
		fmt.Fprintf(&text, "%s:%s\n", name, a[name])
	}
	return text.String()
}

// digests can be compared as the secrets can, and keep no revoked key on the box.
func (a accounts) digests() accounts {
	digests := accounts{}
	for name, secret := range a {
		digests[name] = fmt.Sprintf("%.16x", sha256.Sum256([]byte(secret)))
	}
	return digests
}

// differing returns the names that only one of a and b has, or whose secrets differ.
func differing(a, b accounts) (names []string) {
	either := maps.Clone(a)
	maps.Copy(either, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(either)), func(name string) bool { return a[name] == b[name] })
}

// origin stands beside a copy, and says what Mosquitto's file held when it was
// last copied. Whatever in the copy differs from that was changed in Pulsegate.
type origin struct {
	Source  string   `json:"source"`
	Digests accounts `json:"digests"`
}

const originSuffix = ".origin"

func readOrigin(path string) (o origin) {
	text, _ := os.ReadFile(path + originSuffix)
	_ = json.Unmarshal(text, &o) // without one, the file is taken for no copy of ours
	return o
}

// earlierCopy returns the path of source's copy, whichever number it got, or nothing.
func (f *files) earlierCopy(name, source string) string {
	origins, _ := fs.Glob(os.DirFS(f.dir), name+"*"+originSuffix) // it fails only on a bad pattern
	for _, file := range origins {
		path := filepath.Join(f.dir, strings.TrimSuffix(file, originSuffix))
		_, err := os.Stat(path)
		if err == nil && f.isUnused(path) && copyName.MatchString(file) && readOrigin(path).Source == source {
			return path
		}
	}
	return ""
}

// copyName matches the origins of the paths that unusedPaths gives.
var copyName = regexp.MustCompile(`^(users|keys)(-[2-9]|-[1-9][0-9])?\.origin$`)

// copyAccounts copies a file of users or keys, as noun says, and returns the
// copy's path. A copy that an earlier run made is brought up to date.
func (f *files) copyAccounts(noun, source string, wanted accounts) (path string) {
	earlier := f.earlierCopy(noun+"s", source)
	for path = range f.unusedPaths(noun + "s") {
		text, err := textfile.Read(path)
		present, last := parseAccounts(text), readOrigin(path)
		free := err != nil || maps.Equal(present, wanted)
		if free && earlier != "" && path != earlier {
			continue // only the earlier copy knows who was revoked
		}
		if err != nil { // if that is not because it is missing, writing it fails too
			f.create(path, wanted.String())
			break
		}
		if last.Source == source {
			if merged := f.merge(path, last.Digests, present, wanted); !maps.Equal(merged, present) {
				f.replace(path, text, merged.String())
			}
			break
		}
		if free {
			break
		}
		f.note("%s was not copied from %s, so it is left alone, and the new config does not use it.", path, source)
		lacking := slices.DeleteFunc(differing(present, wanted), func(name string) bool { return wanted[name] == "" })
		if len(lacking) > 0 {
			f.note("The new config admits what %s does not: %s. If you had revoked any of them there, revoke them again.", path, words.List(lacking, 0))
		}
	}
	record, _ := json.Marshal(origin{source, wanted.digests()}) // strings always encode
	previous, _ := textfile.Read(path + originSuffix)
	f.replace(path+originSuffix, previous, string(record))
	f.note("Copied %s from %s to %s. From now on, use `pulsegate %s`.", words.Plural(len(wanted), noun), source, path, noun)
	return path
}

// merge returns wanted, but with the changes that were made to the copy since the last run.
func (f *files) merge(path string, lastDigests, present, wanted accounts) accounts {
	merged := maps.Clone(wanted)
	var revoked, kept []string
	for _, name := range differing(present.digests(), lastDigests) {
		switch secret, exists := present[name]; {
		case secret == wanted[name]:
		case exists:
			merged[name], kept = secret, append(kept, name)
		default:
			delete(merged, name)
			revoked = append(revoked, name)
		}
	}
	dropped := slices.DeleteFunc(differing(present, merged), func(name string) bool { return merged[name] != "" })
	if len(dropped) > 0 {
		f.note("Gone from Mosquitto's file, and so removed from %s: %s.", path, words.List(dropped, 0))
	}
	if revoked != nil {
		f.note("Revoked in %s since an earlier migration, and not brought back: %s.", path, words.List(revoked, 0))
	}
	if kept != nil {
		f.note("Added or replaced in %s since an earlier migration, and kept so: %s.", path, words.List(kept, 0))
	}
	return merged
}
