package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

const socketName = "control.sock"

// socketIn names the socket through an open folder, because a socket's address
// holds only 107 bytes and state_dir may be longer.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName) }

// Server is the listening end of the control socket.
type Server struct {
	dir      *os.File
	listener net.Listener
}

// Listen opens the socket in dir. The caller holds dir's lock, so a socket that
// is already there is a dead one.
func Listen(dir string) (*Server, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	listener, err := listenIn(folder)
	if err != nil {
		listener, err = listenSpare(folder)
	}
	if err != nil {
		folder.Close()
		return nil, fmt.Errorf("open the control socket in %s: %w", dir, err)
	}
	return &Server{dir: folder, listener: listener}, nil
}

func listenIn(dir *os.File) (net.Listener, error) {
	path := socketIn(dir)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Serve answers requests until ctx ends.
func (s *Server) Serve(ctx context.Context, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("control socket: %w", err)
	}
	return nil
}

// Close removes the socket.
func (s *Server) Close() error {
	s.listener.Close()
	return s.dir.Close()
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketIn(folder))
	if nobodyListens(err) {
		return dialSpare(ctx, folder)
	}
	return conn, err
}

func nobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
