package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	socketName = "control.sock"
	// How long a lost socket stays so, which lets `rm -r` finish. Commands wait for it meanwhile.
	remakeDelay = 500 * time.Millisecond
)

// socketIn names the socket through an open folder, because a socket's address
// holds only 107 bytes and state_dir may be longer.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName) }

// Server is the listening end of the control socket.
type Server struct {
	path   string
	socket *socket

	mu    sync.Mutex
	marks []*os.File
}

// socket is one listener, in the folder that state_dir was at the time.
type socket struct {
	net.Listener
	dir  *os.File
	file fs.FileInfo // nil for the spare
}

// Listen opens the socket in dir. The caller holds dir's lock, so a socket that
// is already there is a dead one.
func Listen(dir string) (*Server, error) {
	s := &Server{path: filepath.Join(dir, socketName)}
	var err error
	s.socket, err = listen(s.path)
	if err != nil {
		return nil, fmt.Errorf("open the control socket in %s: %w", dir, err)
	}
	return s, nil
}

func listen(path string) (*socket, error) {
	dir, err := mark(path)
	if err != nil {
		dir, err = os.Open(filepath.Dir(path)) // a filesystem without locks
	}
	if err != nil {
		return nil, err
	}
	s := &socket{dir: dir}
	s.Listener, s.file, err = listenIn(dir)
	if err != nil {
		s.Listener, err = listenSpare(dir)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return s, nil
}

func listenIn(dir *os.File) (net.Listener, fs.FileInfo, error) {
	path := socketIn(dir)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, nil, err
	}
	file, err := os.Lstat(path)
	err = errors.Join(err, os.Chmod(path, 0o660))
	if err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	listener.SetUnlinkOnClose(false) // by then the name may be its successor's
	return listener, file, nil
}

// Serve answers requests until ctx ends, and remakes the socket if it is deleted.
func (s *Server) Serve(ctx context.Context, handler http.Handler) error {
	accepting, ctx := errgroup.WithContext(ctx)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	accept := func(listener net.Listener) {
		accepting.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
				return fmt.Errorf("control socket: %w", err)
			}
			return nil
		})
	}
	accept(s.socket)
	for {
		s.socket.awaitLoss(ctx, s.path)
		if !wake.After(ctx, remakeDelay) {
			server.Close()
			return accepting.Wait()
		}
		// If state_dir is gone too, the buffer remakes it, and a later try succeeds.
		if fresh, err := listen(s.path); err == nil {
			s.socket.Close()
			s.socket.dir.Close()
			s.socket = fresh
			accept(fresh)
		}
	}
}

// DependOn marks the files whose editors must reach this gateway before they
// report success. It replaces the earlier list.
func (s *Server) DependOn(paths []string) {
	var marks []*os.File
	for _, path := range paths {
		if folder, err := mark(path); err == nil { // the socket's own mark remains
			marks = append(marks, folder)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, folder := range s.marks {
		folder.Close()
	}
	s.marks = marks
}

// Close removes the socket and the marks.
func (s *Server) Close() error {
	s.DependOn(nil)
	if s.socket.file != nil && s.socket.reachable(s.path) {
		_ = os.Remove(s.path) // one that stays is replaced at the next start
	}
	s.socket.Close()
	return s.socket.dir.Close()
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
