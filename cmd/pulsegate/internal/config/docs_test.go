package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

const root = "../../../../"

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var (
	tomlBlock = regexp.MustCompile("(?s)```toml\n(.*?)```")
	fileKey   = regexp.MustCompile(`(?m)^(\w+)_file *= *".*?"`)
)

func TestEveryExampleInTheDocsLoads(t *testing.T) {
	ca := rig.NewCA(t)
	issued := ca.Issue("gateway")
	secret := rig.WriteFile(t, filepath.Join(t.TempDir(), "secret"), "00112233445566778899aabbccddeeff\n")
	users := rig.WriteFile(t, filepath.Join(t.TempDir(), "users"), "")
	operators := rig.WriteFile(t, filepath.Join(t.TempDir(), "operators"), "# nobody yet\n")
	standIns := map[string]string{"ca": ca.CertFile, "cert": issued.CertFile, "key": issued.KeyFile, "password": secret, "psk": secret}

	pages, _ := filepath.Glob(root + "docs/*.md")
	guides, _ := filepath.Glob(root + "docs/guides/*.md")
	pages = append(pages, guides...)
	examples := map[string][]string{}
	for _, page := range append(pages, root+"README.md") {
		for _, block := range tomlBlock.FindAllStringSubmatch(readDoc(t, page), -1) {
			examples[page] = append(examples[page], block[1])
		}
	}
	for _, shipped := range []string{"packaging/pulsegate.toml", "packaging/examples/reference-client.toml"} {
		examples[shipped] = []string{strings.ReplaceAll(readDoc(t, root+shipped), "#state_dir", "#")}
	}
	if len(examples) < 4 {
		t.Fatalf("found examples in only %d files", len(examples))
	}
	for page, texts := range examples {
		for _, text := range texts {
			text = fileKey.ReplaceAllStringFunc(text, func(line string) string {
				kind, _, _ := strings.Cut(line, "_")
				if strings.HasSuffix(line, `users"`) {
					return `password_file = "` + users + `"`
				}
				return kind + `_file = "` + standIns[kind] + `"`
			})
			text = strings.NewReplacer(`"authorized_keys"`, `"`+operators+`"`, "{mac:eth0}", "02005e100001").Replace(text)
			if !regexp.MustCompile(`(?m)^id =`).MatchString(text) {
				text = "id = 'gw'\n" + text
			}
			if _, err := Load(save(t, t.TempDir(), text)); err != nil {
				t.Errorf("%s: %v, in:\n%s", page, err, text)
			}
		}
	}
}

func TestReferenceHasEveryKeyAndNoOther(t *testing.T) {
	heading := regexp.MustCompile("^#+ (?:`\\[+([\\w.]+))?")
	keys, table := fileSchema(), ""
	documented := map[string]bool{}
	for line := range strings.Lines(readDoc(t, root+"docs/configuration.md")) {
		if match := heading.FindStringSubmatch(line); match != nil {
			table = match[1]
			documented[table] = true
		}
		if cells := strings.Split(line, "|"); len(cells) == 5 {
			for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(cells[1], -1) {
				documented[join(table, name[1])] = true
				if keys[join(table, name[1])].Type == nil {
					t.Errorf("%s is documented, and does not exist", join(table, name[1]))
				}
			}
		}
	}
	for key := range keys {
		if !documented[key] {
			t.Errorf("%s is not documented", key)
		}
	}
}
