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
)

const (
	socketName = "control.sock"
	// How often the gateway looks whether commands still find its socket. They wait
	// for a lost one meanwhile. Every other look shares the status line's wake-up.
	checkInterval = 2500 * time.Millisecond
)

// socketIn names the socket through an open folder, because a socket's address
// holds only 107 bytes and state_dir may be longer.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName) }

// Server is the listening end of the control socket.
type Server struct {
	path   string
	socket *socket
	check  time.Duration

	mu     sync.Mutex
	files  []string // that the gateway depends on
	marked markedFolders
}

// socket is one listener, in the folder that state_dir was at the time.
type socket struct {
	net.Listener
	dir  *os.File
	file fs.FileInfo // nil for an abstract socket
}

// Listen opens the socket in dir. The caller holds dir's lock, so a socket that
// is already there is a dead one.
func Listen(dir string) (*Server, error) {
	s := &Server{path: filepath.Join(dir, socketName), check: checkInterval}
	var err error
	s.socket, err = listen(s.path)
	if err != nil {
		return nil, fmt.Errorf("open the control socket in %s: %w", dir, err)
	}
	s.DependOn(nil)
	return s, nil
}

func listen(path string) (*socket, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	s := &socket{dir: dir}
	s.Listener, s.file, err = listenIn(dir)
	if err != nil {
		s.Listener, err = listenAbstract(dir)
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

// reachable reports whether a command that looks for path finds s.
func (s *socket) reachable(path string) bool {
	held := s.file
	if held == nil {
		held, _ = s.dir.Stat()
		path = filepath.Dir(path)
	}
	found, err := os.Stat(path)
	return err == nil && os.SameFile(held, found)
}

func (s *socket) close() error {
	s.Close() // the HTTP server may have done so
	return s.dir.Close()
}

// Serve answers requests until ctx ends, and remakes the socket if it is lost.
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
	check := time.NewTicker(s.check)
	defer check.Stop()
	for {
		select {
		case <-ctx.Done():
			server.Close()
			return accepting.Wait()
		case <-check.C:
			if !s.socket.reachable(s.path) && s.remake() == nil {
				accept(s.socket)
			}
		}
	}
}

// remake fails while state_dir is gone. The buffer makes that again.
func (s *Server) remake() error {
	fresh, err := listen(s.path)
	if err != nil {
		return err
	}
	_ = s.socket.close()
	s.socket = fresh
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewMarks()
	return nil
}

// DependOn marks the files whose editors must reach this gateway before they
// report success. It replaces the earlier list.
func (s *Server) DependOn(files []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files = files
	s.renewMarks()
}

// renewMarks takes the new ones first, so that no moment is without.
func (s *Server) renewMarks() {
	old := s.marked
	s.marked = markAll(append([]string{s.path}, s.files...))
	old.close()
}

// Shares reports whether another gateway also depends on one of this one's files.
func (s *Server) Shares(file string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewMarks() // its folder may be a new one
	m := inFolder(file)
	folder := s.marked[m.folder]
	return folder != nil && m.heldByOthers(folder)
}

// Close removes the socket and the marks.
func (s *Server) Close() error {
	if s.socket.file != nil && s.socket.reachable(s.path) {
		_ = os.Remove(s.path) // one that stays is replaced at the next start
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.marked.close()
	return s.socket.close()
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketIn(folder))
	if nobodyListens(err) {
		return dialAbstract(ctx, folder)
	}
	return conn, err
}

func nobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
