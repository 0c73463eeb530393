package control

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func statusHandler() http.Handler {
	mux := http.NewServeMux()
	handle(mux, "GET /status", func(*http.Request) (Status, error) { return Status{Gateway: "gw"}, nil })
	return mux
}

func TestLostSocketIsRemade(t *testing.T) {
	for name, lose := range map[string]func(dir, socket string) error{
		"deleted":        func(_, socket string) error { return os.Remove(socket) },
		"moved":          func(_, socket string) error { return os.Rename(socket, socket+".old") },
		"folder deleted": func(dir, _ string) error { return os.RemoveAll(dir) },
		"folder moved":   func(dir, _ string) error { return os.Rename(dir, dir+".old") },
		"parent moved":   func(dir, _ string) error { return os.Rename(filepath.Dir(dir), filepath.Join(t.TempDir(), "old")) },
		"link changed": func(dir, _ string) error {
			return errors.Join(os.Remove(filepath.Dir(dir)), os.Symlink(t.TempDir(), filepath.Dir(dir)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "link", "state")
			rig.Check(t, os.Symlink(t.TempDir(), filepath.Dir(dir)))
			rig.Check(t, os.Mkdir(dir, 0o700))
			server, err := Listen(dir)
			rig.Check(t, err)
			defer server.Close()
			server.check = 20 * time.Millisecond
			ctx, stop := context.WithCancel(t.Context())
			var serving errgroup.Group
			serving.Go(func() error { return server.Serve(ctx, statusHandler()) })
			for range 2 {
				rig.Check(t, os.RemoveAll(dir+".old"))
				rig.Eventually(t, "the loss", func() bool { return lose(dir, filepath.Join(dir, socketName)) == nil })
				rig.Check(t, os.MkdirAll(dir, 0o700))
				_, err := Client{Dir: dir}.Status(ctx) // it waits, and never takes the gateway for stopped
				rig.Check(t, err)
			}
			stop()
			rig.Check(t, serving.Wait())
		})
	}
}

func TestStandInNeedsNoDisk(t *testing.T) {
	t.Setenv("TMPDIR", "/nonexistent")
	rig.Check(t, StandIn(t.Context(), statusHandler(), func(c Client) error {
		_, err := c.Status(t.Context())
		return err
	}))
}
