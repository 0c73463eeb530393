package control

import (
	"context"
	"errors"
	"net/http"
	"os"

	"golang.org/x/sync/errgroup"
)

// StandIn serves handler on a socket of its own for as long as use runs, so that
// commands need only one way to ask, whether the gateway runs or not.
func StandIn(ctx context.Context, handler http.Handler, use func(Client) error) error {
	dir, err := os.MkdirTemp("", "pulsegate-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	socket, err := Listen(dir)
	if err != nil {
		return err
	}
	defer socket.Close()

	ctx, stop := context.WithCancel(ctx)
	var server errgroup.Group
	server.Go(func() error { return socket.Serve(ctx, handler) })
	err = use(Client{Dir: dir})
	stop()
	return errors.Join(err, server.Wait())
}
