//go:build system

// Package system tests the real binary among real brokers, clients and networks.
// Run it as root with `make test-system`.
package system

import (
	"os"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// TestMain builds the binary first, so that no test's clock runs meanwhile.
func TestMain(m *testing.M) {
	if !rig.Scope(func(t rig.T) { rig.Binary(t) }) {
		os.Exit(1)
	}
	m.Run()
}
