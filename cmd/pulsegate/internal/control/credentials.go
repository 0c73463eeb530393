package control

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// ApplyCredentials puts an edited key or password file in force. It returns nil
// only once the gateway has read the file again, or if no gateway has read it
// yet: one that is starting reads it after it has opened its socket.
func (c Client) ApplyCredentials(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for {
		_, err := await[struct{}](ctx, c, "POST /reload-credentials", url.Values{"path": {path}})
		switch {
		case errors.Is(err, ErrNotRunning) && !marked(path):
			return nil
		case !errors.Is(err, ErrNotRunning) && !errors.Is(err, errStopped):
			return err
		case !wake.After(ctx, redialInterval):
			return fmt.Errorf("a gateway that uses the file does not answer in %s; if state_dir has changed, restart it", c.Dir)
		}
	}
}
