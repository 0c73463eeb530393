// Package rig runs the real gateway among real programs and networks, for system
// tests and benchmarks. All that it starts ends with the test, or with the
// process if that dies first.
package rig

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// T is the part of *testing.T that the rig needs. Programs get one from Scope.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Patience is how long the rig waits for what should happen soon. It is generous
// because only a failure ever uses it up.
const Patience = 60 * time.Second

// Scope runs f as a test would be run, cleans up, and reports whether it passed.
func Scope(f func(T)) (passed bool) {
	s := &scope{}
	isolate(func() { f(s) })
	for cleanup := s.pop(); cleanup != nil; cleanup = s.pop() {
		isolate(cleanup)
	}
	return !s.Failed()
}

// isolate gives f a goroutine of its own for Fatalf to end.
func isolate(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

type scope struct {
	failed atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func (s *scope) Helper()      {}
func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) pop() (last func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.cleanups); n > 0 {
		last, s.cleanups = s.cleanups[n-1], s.cleanups[:n-1]
	}
	return last
}

// Check ends the test if err is not nil.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until holds is true, and ends the test after Patience.
func Eventually(t T, what string, holds func() bool) {
	t.Helper()
	Within(t, Patience, what, holds)
}

// Within waits until holds is true, and ends the test after limit.
func Within(t T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	if !Poll(limit, holds) {
		t.Fatalf("waited %v for %s", limit, what)
	}
}

// Poll reports whether holds became true within limit.
func Poll(limit time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// TempDir returns a new folder, with a path short enough to hold a Unix socket.
func TempDir(t T) string { return tempDirIn(t, "") }

func tempDirIn(t T, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "pg")
	Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// WriteFile writes a file that only its owner can read, and returns its path.
func WriteFile(t T, path, content string) string {
	t.Helper()
	Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
