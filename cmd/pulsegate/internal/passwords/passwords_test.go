package passwords

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
)

func TestEditsKeepTheRestOfTheFile(t *testing.T) {
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	password, hash, err := Generate()
	written := strings.ReplaceAll("\ufeff# the hall\r\nann:H\r\n\r\n bob : H \r\nann:H", "H", string(hash))
	if err := errors.Join(err, os.WriteFile(first, []byte(written), 0o600), Add(second, dir, "ann", hash, false)); err != nil {
		t.Fatal(err)
	}
	if users, err := Read(first); err != nil || len(users) != 2 || !users["bob"].Matches(password) {
		t.Fatalf("read %d users: %v", len(users), err)
	}
	files := []string{first, second, filepath.Join(dir, "missing")}
	if !errors.Is(Add(first, dir, "bob", hash, false), ErrExists) || Revoke(files, dir, []string{"bob", "eve"}) == nil {
		t.Error("a mistake was carried out")
	}
	if err := Revoke(files, dir, []string{"ann"}); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{first: "# the hall\n\n bob : " + string(hash) + " \n", second: ""} {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q", path, got)
		}
	}
}

func TestUnusableLineIsNamedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"#\nann:secret": "users:2: ann: the password is not hashed",
		"secret":        "users:1: expected user:hash",
		":secret":       "users:1: expected user:hash",
		"ann:$1$secret": "users:1: ann: the hash is not of a kind",
	} {
		users, unusable := Parse("users", text)
		if len(users) > 0 || len(unusable) != 1 || !strings.Contains(unusable[0].Error(), want) || strings.Contains(unusable[0].Error(), "secret") {
			t.Errorf("%q: %v", text, unusable)
		}
	}
}

func TestNamesThatAFileCannotHold(t *testing.T) {
	for name, valid := range map[string]bool{"hall/lamp": true, "a b": true, "": false, "a:b": false, "#a": false, " a": false, "a\nb": false} {
		if err := mosquitto.CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
