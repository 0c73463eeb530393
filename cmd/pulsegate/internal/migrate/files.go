package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// files are what the config needs in the state directory. The service can read
// them there, and revoke what is in them, and they outlast Mosquitto's package.
type files struct {
	dir      string
	note     func(format string, args ...any)
	copies   map[string]string // the path of each password file's copy
	created  map[string]string // the content of each, by path
	replaced map[string]replacement
}

type replacement struct{ old, content string }

func newFiles(dir string, note func(string, ...any)) *files {
	return &files{dir: dir, note: note, copies: map[string]string{}, created: map[string]string{}, replaced: map[string]replacement{}}
}

// unusedPaths yields name, name-2 and so on, less those that this run has given out.
func (f *files) unusedPaths(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		first := filepath.Join(f.dir, name)
		for n, path := 2, first; ; n, path = n+1, fmt.Sprint(first, "-", n) {
			if f.isUnused(path) && !yield(path) {
				return
			}
		}
	}
}

func (f *files) isUnused(path string) bool {
	_, created := f.created[path]
	_, copied := f.replaced[path+originSuffix]
	return !created && !copied
}

func (f *files) create(path, content string) { f.created[path] = content }

func (f *files) replace(path, old, content string) { f.replaced[path] = replacement{old, content} }

// add returns the path that content will have. A file that is there with other
// content is left alone, since the config in force may name it.
func (f *files) add(name, content string) (path string) {
	for path = range f.unusedPaths(name) {
		present, err := os.ReadFile(path)
		if err != nil { // if that is not because it is missing, writing it fails too
			f.create(path, content)
		}
		if err != nil || string(present) == content {
			break
		}
	}
	return path
}

// The systemd unit has ProtectHome and PrivateTmp.
var hiddenFromService = []string{"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"}

// serviceCanRead takes the service to be the user who owns the state directory.
func (f *files) serviceCanRead(path string) bool {
	var service unix.Stat_t
	if unix.Stat(f.dir, &service) != nil || service.Uid == 0 {
		return true
	}
	path, _ = filepath.EvalSymlinks(path) // if that fails, so does Stat
	hidden := func(folder string) bool { return strings.HasPrefix(path, folder) }
	if int64(service.Uid) != int64(os.Geteuid()) && slices.ContainsFunc(hiddenFromService, hidden) {
		return false
	}
	for need := uint32(unix.S_IROTH); path != "/"; path, need = filepath.Dir(path), unix.S_IXOTH {
		var file unix.Stat_t
		switch {
		case unix.Stat(path, &file) != nil:
			return false
		case file.Uid == service.Uid:
			need <<= 6
		case file.Gid == service.Gid:
			need <<= 3
		}
		if file.Mode&need == 0 {
			return false
		}
	}
	return true
}

// Apply writes the files that the config names, and checks the config as the
// gateway will. If that fails, state_dir is as it was.
func (p *Plan) Apply() (checked *config.Config, err error) {
	if err := os.MkdirAll(p.files.dir, config.StateDirMode); err != nil {
		return nil, err
	}
	var written []string
	defer func() {
		for _, path := range written {
			if err != nil {
				_ = os.Remove(path) // err says what matters
			}
		}
	}()
	for path, content := range p.files.created {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s is in the way, or cannot be read: %w", path, fs.ErrPermission)
		}
		if err := textfile.Write(path, p.files.dir, []byte(content)); err != nil {
			return nil, err
		}
		written = append(written, path)
	}
	checked, err = config.Parse("the new config", p.Config)
	if err == nil {
		err = p.files.writeReplacements()
	}
	if err == nil && len(p.retained) > 0 {
		err = saveRetained(p.files.dir, p.retained)
	}
	return checked, err
}

// writeReplacements goes in order of names, so that each copy is written before its origin.
func (f *files) writeReplacements() error {
	for _, path := range slices.Sorted(maps.Keys(f.replaced)) {
		err := textfile.Edit(path, f.dir, func(text string) (string, error) {
			if text != f.replaced[path].old {
				return "", fmt.Errorf("%s has changed meanwhile; run the command again", path)
			}
			return f.replaced[path].content, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
