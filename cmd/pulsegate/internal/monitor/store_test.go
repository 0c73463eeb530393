package monitor

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOneMonitorHoldsTheStateFile(t *testing.T) {
	b := newBench(t)
	id := b.store.clientID
	b.restart()
	if b.store.clientID != id || id == newBench(t).store.clientID {
		t.Errorf("the client id %q is not the file's own", id)
	}
	if _, err := openStore(b.config.State); !errors.Is(err, ErrInUse) {
		t.Errorf("a second monitor got %v", err)
	}
	if info, err := os.Stat(b.config.State); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	for complaint, statements := range map[string]string{
		"other program": "CREATE TABLE orders (n)",
		"newer version": "CREATE TABLE identity AS SELECT 'x' AS client_id; PRAGMA user_version = 2",
	} {
		path := filepath.Join(t.TempDir(), "state")
		db, _ := sql.Open("sqlite", path)
		if _, err := db.Exec(statements); err != nil {
			t.Fatal(err)
		}
		db.Close()
		before, _ := os.ReadFile(path)
		_, err := openStore(path)
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), complaint) || string(after) != string(before) {
			t.Errorf("%s: %v, or the file changed", complaint, err)
		}
	}
}
