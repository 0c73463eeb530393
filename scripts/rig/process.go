package rig

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Cmd is a program to run.
type Cmd struct {
	Args  []string // the first is found by Tool
	Host  *Host    // nil is this machine
	Env   []string // added to this process's
	Dir   string
	Stdin io.Reader
}

// Process is a running program. It is killed when the test ends, and the end of
// its output is shown if the test failed.
type Process struct {
	t              T
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{} // closed by the goroutine that waits
}

// Result is what a finished program left.
type Result struct {
	Stdout, Stderr string
	Code           int // -1 if a signal ended it
}

// Start starts a program.
func Start(t T, c Cmd) *Process {
	t.Helper()
	p := start(t, c)
	t.Cleanup(func() {
		if log := p.Output(); t.Failed() && log != "" {
			t.Logf("output of %s (pid %d):\n%s", filepath.Base(c.Args[0]), p.PID(), excerpt(log))
		}
	})
	return p
}

// Try runs a program to its end, whatever its exit code.
func Try(t T, c Cmd) Result {
	t.Helper()
	return start(t, c).Wait()
}

// Must runs a program that has to succeed, and returns its standard output.
func Must(t T, c Cmd) string {
	t.Helper()
	result := Try(t, c)
	if result.Code != 0 {
		t.Fatalf("%s: exit code %d\n%s%s", strings.Join(c.Args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// Run is Must for a plain command line on this machine.
func Run(t T, args ...string) string {
	t.Helper()
	return Must(t, Cmd{Args: args})
}

func start(t T, c Cmd) *Process {
	t.Helper()
	cmd := exec.Command(Tool(t, c.Args[0]), c.Args[1:]...)
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Env, cmd.Dir = append(os.Environ(), c.Env...), c.Dir
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, &p.stdout, &p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	cmd.WaitDelay = 5 * time.Second // for pipes that a grandchild holds open
	started := make(chan error)
	go func() {
		// The death signal comes when the forking thread ends, so that thread waits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := c.Host.Do(cmd.Start)
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in ProcessState
			close(p.exited)
		}
	}()
	Check(t, <-started)
	t.Cleanup(p.Kill)
	return p
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Output returns its standard output so far, and then its standard error.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// WaitOutput waits until the process has printed text.
func (p *Process) WaitOutput(text string) {
	p.t.Helper()
	Eventually(p.t, "the output "+text, func() bool { return p.printed(text) })
}

func (p *Process) printed(text string) bool { return strings.Contains(p.Output(), text) }

// waitReady waits for a server, and gives up at once if it exits.
func (p *Process) waitReady(ready func() bool) {
	p.t.Helper()
	Eventually(p.t, p.cmd.String()+" to be ready", func() bool {
		if !p.Running() {
			p.t.Fatalf("%s ended as it started: %v", p.cmd, p.cmd.ProcessState)
		}
		return ready()
	})
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to exit.
func (p *Process) Wait() Result {
	p.t.Helper()
	const limit = 5 * Patience // compilers and package tools on a busy machine
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%s still runs after %v\n%s", p.cmd, limit, excerpt(p.Output()))
	}
	return Result{p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// Signal sends a signal to the process, which must be running.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	Check(p.t, p.cmd.Process.Signal(signal))
}

// Freeze stops the process where it stands, until Thaw.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Terminate sends SIGTERM and waits.
func (p *Process) Terminate() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill is kill -9, for the process and its children. It waits for the end.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // it may have just exited
		<-p.exited
	}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// excerpt picks the part of a log that best explains a failure.
func excerpt(text string) string {
	// The start of a crash names its cause; the end is other goroutines.
	for _, mark := range []string{"panic: ", "fatal error: "} {
		if at := strings.Index(text, mark); at >= 0 {
			return text[at:min(len(text), at+4000)]
		}
	}
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "")
}
