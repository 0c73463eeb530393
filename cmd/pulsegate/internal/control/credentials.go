package control

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// ApplyCredentials puts an edited key or password file in force. It returns nil
// only once the gateway has read the file again, or if no gateway uses the file
// or a config that names it. One that is starting reads it after marking it.
func (c Client) ApplyCredentials(ctx context.Context, path string, configs ...string) error {
	if err := c.reloadCredentials(ctx, path, configs); err != nil {
		return fmt.Errorf("what %s now holds is not in force until the gateway is reloaded or restarted: %w", path, err)
	}
	return nil
}

func (c Client) reloadCredentials(ctx context.Context, path string, configs []string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for {
		_, err := await[struct{}](ctx, c, "POST /reload-credentials", url.Values{"path": {path}, "folder": {folderID(path)}})
		switch {
		case errors.Is(err, ErrNotRunning) && !InUse(path) && !slices.ContainsFunc(configs, InUse):
			return nil
		case !errors.Is(err, ErrNotRunning) && !errors.Is(err, errStopped):
			return err
		case !wake.After(ctx, redialInterval):
			return fmt.Errorf("a gateway that uses this file or config does not answer in %s; if state_dir has changed, restart it", c.Dir)
		}
	}
}

func handleCredentials(mux *http.ServeMux, reload func(path string) error) {
	handle(mux, "POST /reload-credentials", func(r *http.Request) (none struct{}, _ error) {
		path := r.FormValue("path")
		if folderID(path) != r.FormValue("folder") {
			return none, errors.New("the gateway sees another folder at that path, as after a mount that did not reach it; restart it")
		}
		return none, reload(path)
	})
}

// folderID identifies the folder that holds path. The file itself is a new one after each edit.
func folderID(path string) string {
	var folder unix.Stat_t
	_ = unix.Stat(inFolder(path).folder, &folder) // one that is missing has the id 0/0
	return fmt.Sprint(folder.Dev, "/", folder.Ino)
}
