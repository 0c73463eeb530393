// Package backup moves a gateway's config, keys and state to another box, in a
// gzipped tar file. docs/internals/backup.md gives its layout.
package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

const format = 1

// The archive's entries, and the folders of the rest.
const (
	manifestEntry = "manifest.json"
	configEntry   = "pulsegate.toml"
	dropInDir     = "pulsegate.d"
	filesDir      = "files"
	stateDir      = "state"
)

// Manifest is the archive's first entry.
type Manifest struct {
	Format  int       `json:"format"`
	Version string    `json:"version"`
	Created time.Time `json:"created"`
	Gateway string    `json:"gateway"`
	// IDFromBox is set if the config would give another box another id.
	IDFromBox bool `json:"id_from_box"`
	// Paths are as the config writes them, so a relative one follows the config.
	StateDir string            `json:"state_dir"`
	Files    map[string]string `json:"files"` // by entry
}

// copiedState matches the files in state_dir that are replaced whole or never change, and so can simply be copied.
var copiedState = []string{"keys", "*.origin", "retained.migrated", config.OverridesName, remote.KeyName, "buffer.aside-*"}

// Snapshot passes a consistent copy of each database to add.
type Snapshot func(add func(name string, size int64, content io.Reader) error) error

// Write writes the backup of the gateway that c describes.
func Write(out io.Writer, c *config.Config, version string, snapshot Snapshot) error {
	m := Manifest{
		Format: format, Version: version, Created: time.Now().UTC().Truncate(time.Second),
		Gateway: c.File.Name(), IDFromBox: c.IDFromBox(), StateDir: c.NamedStateDir, Files: map[string]string{},
	}
	sources := map[string]string{configEntry: c.Path}
	for _, dropIn := range c.DropIns {
		sources[path.Join(dropInDir, filepath.Base(dropIn))] = dropIn
	}
	for _, file := range filesIn(c.File.StateDir, copiedState...) {
		if name := filepath.Base(file); !strings.Contains(name, ".imported") {
			sources[path.Join(stateDir, name)] = file
		}
	}
	for written, resolved := range c.Named {
		names := []string{""}
		if inside, err := os.ReadDir(resolved); err == nil { // as a folder of certificates
			names = nil
			for _, file := range inside {
				names = append(names, file.Name())
			}
		}
		for _, name := range names {
			entry := path.Join(filesDir, resolved, name)
			sources[entry], m.Files[entry] = filepath.Join(resolved, name), filepath.Join(written, name)
		}
	}

	compressor, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // most of the buffer is compressed already
	w := writer{tar.NewWriter(compressor), m.Created}
	if err := w.start(m, c.File.StateDir); err != nil {
		return err
	}
	// The databases go first, so that a key revoked while they are copied stays revoked.
	if err := snapshot(w.addState); err != nil {
		return err
	}
	for _, entry := range slices.Sorted(maps.Keys(sources)) {
		if err := w.addFile(entry, sources[entry]); err != nil {
			return err
		}
	}
	return errors.Join(w.Close(), compressor.Close())
}

// CheckDestination says why a backup may not be written to path. It may replace
// only an earlier one: `backup keys` is easily taken to mean a backup of that file.
func CheckDestination(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil: // writing it will say what is wrong, if anything is
		return nil
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; name one, or write - for standard output", path)
	case info.Size() == 0:
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := openArchive(file); errors.Is(err, errNoBackup) {
		return fmt.Errorf("%s is there already, and is not a backup; name the file that is to be written, such as gw-01.tar.gz", path)
	}
	return nil
}

// filesIn returns the paths of the files in dir whose names match a pattern.
func filesIn(dir string, patterns ...string) (paths []string) {
	entries, _ := os.ReadDir(dir) // then there are none
	for _, entry := range entries {
		if !entry.IsDir() && slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, entry.Name()) // it fails only on a bad pattern
			return matches
		}) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

type writer struct {
	*tar.Writer
	now time.Time
}

// start writes the manifest, and the owner of state_dir.
func (w writer) start(m Manifest, state string) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	header := &tar.Header{}
	if info, err := os.Stat(state); err == nil {
		header, _ = tar.FileInfoHeader(info, "") // it fails only on a socket
	}
	return w.add(&tar.Header{Name: manifestEntry, Size: int64(len(text)), Mode: 0o600, ModTime: w.now, Uname: header.Uname, Gname: header.Gname}, bytes.NewReader(text))
}

func (w writer) addState(name string, size int64, content io.Reader) error {
	return w.add(&tar.Header{Name: path.Join(stateDir, name), Size: size, Mode: 0o600, ModTime: w.now}, content)
}

// addFile passes over a file that is absent: the config has loaded, so it is one that need not exist.
func (w writer) addFile(entry, source string) error {
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err = file.Stat() // it may just have been replaced
	if err != nil {
		return err
	}
	header, _ := tar.FileInfoHeader(info, "") // it fails only on a socket
	header.Name = entry
	return w.add(header, file)
}

func (w writer) add(header *tar.Header, content io.Reader) error {
	err := w.WriteHeader(header)
	if err == nil {
		_, err = io.CopyN(w, content, header.Size)
	}
	if err != nil {
		return fmt.Errorf("add %s: %w", header.Name, err)
	}
	return nil
}
