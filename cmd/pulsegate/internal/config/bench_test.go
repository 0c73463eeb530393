package config

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// BenchmarkReload is the config's part of a reload, at a site with 10,000 rules and 100,000 keys.
func BenchmarkReload(b *testing.B) {
	var text, keys strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&text, "[[access]]\nusers = ['user-%d']\npublish = ['site/%[1]d/#']\nsubscribe = ['cmd/%[1]d/#']\n", i)
	}
	for i := range 100_000 {
		fmt.Fprintf(&keys, "device-%d:%032[1]x\n", i)
	}
	for name, files := range map[string][2]string{"rules": {text.String(), ""}, "keys": {"", keys.String()}} {
		b.Run(name, func(b *testing.B) {
			dir := b.TempDir()
			rig.WriteFile(b, filepath.Join(dir, "keys"), files[1])
			path := rig.WriteFile(b, filepath.Join(dir, "gw.toml"), "state_dir = '.'\n"+files[0])
			for b.Loop() {
				c, err := Load(path)
				rig.Check(b, err)
				c.Changes(c)
				c.Hash()
			}
		})
	}
}
