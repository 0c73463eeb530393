package keys

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := Set{"apm": {0xde, 0xad}, "plc 1": {0x00, 0xff}}
	for name, text := range map[string]string{
		"clean":        "apm:dead\nplc 1:00ff\n",
		"windows":      "\ufeffapm:DEAD\r\nplc 1:00FF",
		"joined":       "\ufeffapm:dead\r\n\ufeffplc 1:00ff\r\n",
		"old mac":      "apm:dead\rplc 1:00ff\r",
		"spaced":       "\n  # site A\n apm : de ad \t\n\nplc 1:\u00a00x00ff # boiler\n\n",
		"listed twice": "apm:dead\nplc 1:00ff\napm:DEAD\n",
		"utf-16":       "\xff\xfe" + strings.Join(strings.Split("apm:dead\r\nplc 1:00ff", ""), "\x00") + "\x00",
	} {
		if got, err := Read(write(t, text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheLineAndNeverTheKey(t *testing.T) {
	for text, want := range map[string]string{
		"a:00\nb c0ffee\n":     "keys:2: expected identity:hex",
		":c0ffee":              "keys:1: expected identity:hex",
		"a:c0ffeezz":           "keys:1: the key must be written in hex",
		"a:":                   "keys:1: the key is empty",
		"a:c0ffee\n\na:c0ffef": `keys:3: "a" already has a different key`,
	} {
		_, err := Read(write(t, text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c0ffe") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestEditKeepsCommentsAndTightensTheMode(t *testing.T) {
	path := write(t, "# site A\r\nold:01\r\nkept:AB\r\nswapped:02 # boiler")
	err := Edit(path, path, func(keys Set) error {
		delete(keys, "old")
		keys["swapped"], keys["new"] = []byte{3}, []byte{4}
		return nil
	})
	got, _ := os.ReadFile(path)
	if want := "# site A\nkept:AB\nswapped:03 # boiler\nnew:04\n"; err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}

	refusal := errors.New("no")
	err = Edit(path, path, func(keys Set) error { clear(keys); return refusal })
	if after, _ := os.ReadFile(path); !errors.Is(err, refusal) || string(after) != string(got) {
		t.Errorf("a refused edit left %q, %v", after, err)
	}
}

func TestSimultaneousEditsLoseNoKey(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "keys")
	var editors sync.WaitGroup
	for i := range 16 {
		editors.Go(func() {
			if err := Edit(path, dir, func(keys Set) error { keys[fmt.Sprint(i)] = Generate(); return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	if keys, err := Read(path); len(keys) != 16 {
		t.Errorf("%d keys, %v", len(keys), err)
	}
}

func TestReadOne(t *testing.T) {
	for _, c := range []struct{ text, identity, want string }{
		{"C0FFEE\r\n", "plc", "plc c0ffee"},
		{"plc:c0ffee\n", "", "plc c0ffee"},
		{"a:01\nb:02\n", "b", "b 02"},
		{"a:01\nb:02\n", "", "holds 2 keys"},
		{"a:01\n", "b", `no key for "b"`},
	} {
		identity, key, err := ReadOne(write(t, c.text), c.identity)
		if got := fmt.Sprintf("%s %x %v", identity, key, err); !strings.Contains(got, c.want) {
			t.Errorf("%q as %q: got %s, want %s", c.text, c.identity, got, c.want)
		}
	}
}

func FuzzRewritingKeepsEveryKey(f *testing.F) {
	f.Add("# c\na : 0x01 # d\nb:FF\na:01")
	f.Fuzz(func(t *testing.T, text string) {
		before, err := parse("keys", text)
		if err != nil {
			return
		}
		after := Set{"new": {1}}
		for identity, key := range before {
			after[identity] = key[:1]
		}
		rewritten := rewrite(text, before, after)
		if again, err := parse("keys", rewritten); err != nil || !reflect.DeepEqual(again, after) {
			t.Errorf("%q became %q: %v", text, rewritten, err)
		}
	})
}

func TestOddDigitsAreReadAsMosquittoReadsThem(t *testing.T) {
	for digits, want := range map[string]string{"c0ffee1": "0c0ffee1", "0ab": "ab", "00abc": "000abc", "000ab": "00ab", "7": "07"} {
		if key, err := ParseHex(digits); err != nil || fmt.Sprintf("%x", key) != want {
			t.Errorf("%s is %x, %v; want %s", digits, key, err, want)
		}
	}
}

func TestNamesAreReadAsPeopleSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		"a\nb c\n":                       "[a b c]  <nil>",
		"# hall\n\"a\";\n;\n  site/b,\n": "[a site/b]  <nil>",
		"name\na":                        "[a] name <nil>",
		"\n\"Device ID\",\ndevice-1":     "[device-1] Device ID <nil>",
		"Hall 3\n\nserial_number\na":     `[]  list:3: "serial_number" looks like a heading`,
		"a\nb,hall":                      "[]  list:2: it has several columns",
		"a:c0ffee":                       "[]  list:1: a name cannot hold a colon",
		"a\n\nb+":                        `[]  list:3: "b+" cannot name a device`,
		"# nothing\n":                    "[]  list holds no names",
	} {
		if got := fmt.Sprintln(ParseNames("list", text)); !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
