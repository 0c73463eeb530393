package backup

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

// Target is where a backup is restored.
type Target struct {
	Config   string // an absolute path
	StateDir string // in place of the config's, if it is set
	// Replace allows a box that has keys of its own.
	Replace bool
}

// Restored says what Restore did.
type Restored struct {
	Manifest
	Written  []string
	SetAside []string // folders that hold what was there before
}

// pinName sorts after the drop-in files that people write.
const pinName = "zz-restored.toml"

// Restore puts a backup in place. It changes nothing until all of the backup has
// been read, and deletes nothing: what it replaces is set aside.
func Restore(in io.Reader, t Target) (Restored, error) {
	a, err := openArchive(in)
	if err != nil {
		return Restored{}, err
	}
	r := restoration{Target: t, archive: a, files: newStaging()}
	r.state = cmp.Or(t.StateDir, r.resolve(a.manifest.StateDir))
	defer r.files.discard()
	if err := r.checkSpare(); err != nil {
		return Restored{}, err
	}
	err = r.stage()
	if err == nil {
		err = a.verify()
	}
	if err != nil {
		return Restored{}, fmt.Errorf("nothing was restored: %w", explainDamage(err))
	}
	setAside, err := r.files.commit(r.leftovers())
	return Restored{r.manifest, r.files.paths(), setAside}, err
}

type restoration struct {
	Target
	*archive
	state string // the folder
	files staging
}

func (r *restoration) resolve(written string) string {
	if filepath.IsAbs(written) {
		return filepath.Clean(written)
	}
	return filepath.Join(filepath.Dir(r.Config), written)
}

func (r *restoration) checkSpare() error {
	dirs, credentials := []string{r.state}, []string{filepath.Join(r.state, "keys")}
	if present, err := config.Locate(r.Config); err == nil {
		dirs, credentials = append(dirs, present.StateDir), append(credentials, present.CredentialFiles()...)
	}
	for _, dir := range dirs {
		if (control.Client{Dir: dir}).Running() {
			return fmt.Errorf("a gateway is running in %s; stop it first, with `systemctl stop pulsegate` or `service pulsegate stop`", dir)
		}
	}
	for _, file := range credentials {
		if info, err := os.Stat(file); err == nil && info.Size() > 0 && !r.Replace {
			return fmt.Errorf("this box has devices of its own in %s; add --replace to set its config and state aside", file)
		}
	}
	return nil
}

func (r *restoration) stage() error {
	if err := makeDir(r.state, 0o700, r.service); err != nil {
		return err
	}
	r.service = ownerOf(r.state)
	pin := map[string]any{}
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return r.stagePin(pin)
		}
		if err != nil {
			return err
		}
		if header.Name == path.Join(dropInDir, pinName) { // of an earlier restore
			err = toml.NewDecoder(r.archive).Decode(&pin)
		} else {
			err = r.stageEntry(header)
		}
		if err != nil {
			return err
		}
	}
}

func (r *restoration) stageEntry(header *tar.Header) error {
	dir, name := path.Split(header.Name)
	written, named := r.manifest.Files[header.Name]
	var destination string
	switch {
	case header.Typeflag != tar.TypeReg || !filepath.IsLocal(name):
	case header.Name == configEntry:
		destination = r.Config
	case dir == dropInDir+"/":
		destination = filepath.Join(config.DropInDir(r.Config), name)
	case dir == stateDir+"/" && name != remote.JournalName:
		destination = filepath.Join(r.state, name)
	case named && belongsToSystem(r.resolve(written)):
		return nil
	case named:
		destination = r.resolve(r.movePath(written))
	}
	if destination == "" {
		return fmt.Errorf("it holds the unknown entry %.100q", header.Name)
	}
	owner, mode := ownerNamed(header), os.FileMode(header.Mode)&0o666
	if filepath.Dir(destination) == r.state || !owner.known() {
		owner = r.service
	}
	var content io.Reader = r.archive
	if header.Name == configEntry || dir == dropInDir+"/" {
		text, err := io.ReadAll(r.archive)
		if err != nil {
			return err
		}
		content = strings.NewReader(r.movePaths(string(text)))
	}
	return r.files.add(destination, content, mode, owner)
}

// movePath takes a file in the old state_dir along to the new one, since the
// service can revoke from it nowhere else. A relative path follows the config.
func (r *restoration) movePath(written string) string {
	name, inside := strings.CutPrefix(written, filepath.Clean(r.manifest.StateDir)+"/")
	if inside && filepath.IsAbs(written) {
		return filepath.Join(r.state, name)
	}
	return written
}

// quotedPath leaves out the closing quote.
var quotedPath = regexp.MustCompile(`"/[^"\n]*|'/[^'\n]*`)

// movePaths does to a config's text what movePath does to its files, and keeps its comments.
func (r *restoration) movePaths(text string) string {
	return quotedPath.ReplaceAllStringFunc(text, func(quoted string) string {
		written := filepath.Clean(strings.ReplaceAll(quoted[1:], "{id}", r.manifest.Gateway))
		moved := r.movePath(written)
		if moved != written {
			return quoted[:1] + moved
		}
		return quoted
	})
}

// belongsToSystem reports whether this box has its own, newer, copy of a file such as the list of public authorities.
func belongsToSystem(file string) bool {
	_, err := os.Stat(file)
	return err == nil && (strings.HasPrefix(file, "/etc/ssl/certs/") || strings.HasPrefix(file, "/usr/share/"))
}

// stagePin writes what has to differ from the old box's config.
func (r *restoration) stagePin(pin map[string]any) error {
	if r.manifest.IDFromBox {
		pin["id"] = r.manifest.Gateway
	}
	if r.StateDir != "" {
		pin["state_dir"] = r.StateDir
	}
	if len(pin) == 0 {
		return nil
	}
	text, err := toml.Marshal(pin)
	if err != nil {
		return err
	}
	content := "# Written by `pulsegate restore`, so that this box carries on as the one that it replaced.\n" + string(text)
	return r.files.add(filepath.Join(config.DropInDir(r.Config), pinName), strings.NewReader(content), 0o644, unchangedOwner)
}

// leftovers returns the spare's own files that would mix with the restored ones.
func (r *restoration) leftovers() []string {
	state := append([]string{remote.JournalName, "buffer.*", "history.*"}, copiedState...)
	return slices.Concat(filesIn(config.DropInDir(r.Config), "*.toml"), filesIn(r.state, state...))
}
