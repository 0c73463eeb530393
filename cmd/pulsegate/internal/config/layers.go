package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// DropInDir returns the folder whose *.toml files are laid over the config at path.
func DropInDir(path string) string { return strings.TrimSuffix(path, ".toml") + ".d" }

// readLayers returns the config and its drop-in files, in order of their names.
func readLayers(path string) ([]layer, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	text, err := textfile.Read(path)
	if err != nil && (path != DefaultPath || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	layers := []layer{{path: path, text: text}}
	entries, err := os.ReadDir(DropInDir(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		// Editors and package managers leave hidden files and other endings behind.
		if name := entry.Name(); strings.HasSuffix(name, ".toml") && !strings.HasPrefix(name, ".") {
			dropIn := layer{path: filepath.Join(DropInDir(path), name)}
			dropIn.text, err = textfile.Read(dropIn.path)
			if err != nil {
				return nil, err
			}
			layers = append(layers, dropIn)
		}
	}
	return layers, nil
}

// field returns the part of file that a dotted key names.
func field(file *File, key string) reflect.Value {
	return reflect.ValueOf(file).Elem().FieldByIndex(fileSchema()[key].Index)
}

// takeRepeated takes the repeated tables out of file, so that the next layer's can be told from them.
func takeRepeated(file *File) map[string]reflect.Value {
	taken := map[string]reflect.Value{}
	for key, described := range fileSchema() {
		if repeated(described.Type) {
			tables := field(file, key)
			taken[key] = tables.Slice3(0, tables.Len(), tables.Len())
			tables.SetZero()
		}
	}
	return taken
}

// restoreRepeated puts them back before the new layer's or, with replace, where that has none.
func restoreRepeated(file *File, taken map[string]reflect.Value, replace bool) {
	for key, earlier := range taken {
		if tables := field(file, key); !replace || tables.IsNil() {
			tables.Set(reflect.AppendSlice(earlier, tables))
		}
	}
}

// layerNotes says where the config in force is not simply the main file's text.
func (c *Config) layerNotes() (notes []string) {
	if c.IDFromBox() {
		notes = append(notes, fmt.Sprintf("On this box the id %q is %q.", c.idSource, c.File.ID))
	}
	for _, path := range c.DropIns {
		notes = append(notes, fmt.Sprintf("%s is read as well.", path))
	}
	for _, setting := range c.Settings() {
		if setting.File != "" {
			notes = append(notes, fmt.Sprintf("%s is overridden: it is %s, and the file has %s.", setting.Key, setting.Value, setting.File))
		}
	}
	if c.OverridesErr != nil {
		notes = append(notes, strings.ReplaceAll(c.OverridesErr.Error(), "\n", " "))
	}
	return notes
}

// IDFromBox reports whether another box would have another id under the same config.
func (c *Config) IDFromBox() bool { return c.idSource != c.File.ID }
