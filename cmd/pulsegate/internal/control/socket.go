package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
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
	s := &Server{dir: folder}
	if err := s.listen(); err != nil {
		folder.Close()
		return nil, fmt.Errorf("open the control socket in %s: %w", dir, err)
	}
	return s, nil
}

func (s *Server) listen() (err error) {
	path := socketIn(s.dir)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if s.listener, err = net.Listen("unix", path); err != nil {
		return err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		s.listener.Close()
		return err
	}
	return nil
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
	return new(net.Dialer).DialContext(ctx, "unix", socketIn(folder))
}
