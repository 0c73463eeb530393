package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the module's root: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// Root returns the repository's top folder.
func Root(t T) string {
	t.Helper()
	root, err := moduleRoot()
	Check(t, err)
	return root
}

// The binary is built as a release is, but keeps its symbols for profiles.
var binary = sync.OnceValues(func() (string, error) {
	if given := os.Getenv("PULSEGATE_BINARY"); given != "" {
		return filepath.Abs(given)
	}
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "rig", "pulsegate")
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", path, "./cmd/pulsegate")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build pulsegate: %w\n%s", err, out)
	}
	return path, nil
})

// Binary returns the path of pulsegate, which it builds once unless
// PULSEGATE_BINARY names one.
func Binary(t T) string {
	t.Helper()
	path, err := binary()
	Check(t, err)
	return path
}

// Tool returns the path of a program: "ip" is the system's, and
// "openssl102/openssl" is .tools/openssl102/bin/openssl. A missing one ends the test.
func Tool(t T, name string) string {
	t.Helper()
	candidates := []string{name, "/usr/sbin/" + name, "/sbin/" + name}
	if set, program, ok := strings.Cut(name, "/"); ok && set != "" {
		dir := filepath.Join(Root(t), ".tools", set)
		candidates = []string{filepath.Join(dir, "bin", program), filepath.Join(dir, "sbin", program)}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is missing: run scripts/install-tools.sh", name)
	return ""
}
