package migrate

import (
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/certs"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
	"github.com/pulsegate/pulsegate/edge"
)

// users copies a password file, less the lines that Mosquitto ignores, and
// returns the copy's path.
func (m *migration) users(path string) string {
	if copied, ok := m.files.copies[path]; ok || path == "" {
		return copied
	}
	text, err := textfile.Read(path)
	if !m.check(err) {
		return ""
	}
	users, unusable := passwords.Parse(path, text)
	for _, err := range unusable {
		m.note("%v. The line is left out.", err)
	}
	hashes := accounts{}
	for name, hash := range users {
		hashes[name] = string(hash)
	}
	m.files.copies[path] = m.files.copyAccounts("user", path, hashes)
	return m.files.copies[path]
}

// keys copies the key file, which all PSK listeners have to agree on.
func (m *migration) keys(listeners []*listener) {
	var set keys.Set
	var source string
	for _, l := range listeners {
		line := m.take(l.security, "psk_file")
		if l.kind != edge.PSK {
			continue
		}
		if line == nil {
			m.check(fmt.Errorf("%s: there is no psk_file for it", l.options["psk_hint"]))
			continue
		}
		path := m.path(l.security, "psk_file")
		switch its := m.readKeys(path); {
		case set == nil:
			set, source = its, path
		case !maps.EqualFunc(set, its, slices.Equal):
			m.wouldGrantMore(line, "all PSK listeners take the same keys, and "+source+" has others; merge the two files")
		}
	}
	if set == nil {
		return
	}
	inHex := accounts{}
	for identity, key := range set {
		inHex[identity] = hex.EncodeToString(key)
	}
	m.out.table("[keys]")
	m.out.set("file", m.files.copyAccounts("key", source, inHex))
	m.note("If many devices use one key identity, list it in keys.shared, and each gets its own verdict.")
	if note := set.LeadingZerosNote(); note != "" {
		m.note("%s", note)
	}
}

// Of two keys for one identity, Mosquitto takes the first.
func (m *migration) readKeys(path string) keys.Set {
	set := keys.Set{}
	if path == "" {
		return set
	}
	text, err := textfile.Read(path)
	m.check(err)
	for entry := range mosquitto.Entries(path, text) {
		if entry.Name == "" || entry.Value == "" || set[entry.Name] != nil {
			m.note("%s:%d: Mosquitto ignores this line, and so it is left out.", path, entry.Number)
			continue
		}
		digits, _, _ := strings.Cut(entry.Value, "#")
		key, err := keys.ParseHex(digits)
		if err != nil {
			m.check(fmt.Errorf("%s: %w", entry, err))
			continue
		}
		set[entry.Name] = key
	}
	return set
}

// readable returns the path of a certificate or private key. It stays where it
// is, and is renewed there, unless the service could not read it.
func (m *migration) readable(s mosquitto.Section, name string) string {
	path := m.path(s, name)
	if path == "" || m.files.serviceCanRead(path) {
		return path
	}
	content, err := os.ReadFile(path)
	if !m.check(err) {
		return ""
	}
	copied := m.files.add(filepath.Base(path), string(content))
	m.note("%s: the service may not read %s, so it gets a copy. When that is renewed, replace %s and reload.", s[name], path, copied)
	return copied
}

// readableFolder is readable for a folder of authorities, whose copy is one file.
func (m *migration) readableFolder(s mosquitto.Section, name string) string {
	folder := m.path(s, name)
	if folder == "" {
		return ""
	}
	files, err := certs.AuthorityFiles(folder)
	unreadable := func(path string) bool { return !m.files.serviceCanRead(path) }
	if err != nil || !slices.ContainsFunc(append(files, folder), unreadable) {
		return folder // the check of the new config reports err
	}
	var content strings.Builder
	for _, file := range files {
		text, err := textfile.Read(file)
		m.check(err)
		content.WriteString(text + "\n")
	}
	copied := m.files.add("authorities.pem", content.String())
	m.note("%s: the service may not read all of %s, so it gets a copy. When the authorities change, change %s and reload.", s[name], folder, copied)
	return copied
}

// authorities returns the one file or folder that stands for both options.
func (m *migration) authorities(s mosquitto.Section, file, folder string) string {
	if s[file] == nil {
		return m.readableFolder(s, folder)
	}
	if s[folder] != nil {
		m.notCarried(s[folder], "ca_file takes a file or a folder, and it has "+file)
	}
	return m.readable(s, file)
}
