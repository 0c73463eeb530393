//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestSpineBadConfigIsRefusedBeforeAnyPortOpens(t *testing.T) {
	t.Parallel()
	const mark = " # the mistake"
	for name, c := range map[string]struct {
		options rig.GatewayOptions
		cause   string
	}{
		"unknown key":    {rig.GatewayOptions{Config: "[limits]\nmax_conections = 5" + mark}, "max_conections"},
		"misplaced key":  {rig.GatewayOptions{UpstreamConfig: `min_tls = "1.2"` + mark}, "min_tls"},
		"wrong type":     {rig.GatewayOptions{Config: "[limits]\nmax_connections = \"many\"" + mark}, "max_connections"},
		"unknown choice": {rig.GatewayOptions{UpstreamConfig: `format = "zipped"` + mark}, "zipped"},
		"bad size":       {rig.GatewayOptions{Config: "[buffer]\nmax_size = \"lots\"" + mark}, "lots"},
		"bad version":    {rig.GatewayOptions{PSKConfig: `min_tls = "0.9"` + mark}, "0.9"},
		"bad syntax":     {rig.GatewayOptions{Config: "[limits" + mark}, "]"},
	} {
		t.Run(name, func(t *testing.T) {
			g := rig.NewGateway(t, c.options)
			listened := spineTraceListens(t, g)
			g.Launch()
			results := map[string]rig.Result{"run": g.Wait(), "check": g.Try("check")}

			config, err := os.ReadFile(g.Config)
			rig.Check(t, err)
			line := 1 + slices.IndexFunc(strings.Split(string(config), "\n"), func(l string) bool { return strings.HasSuffix(l, mark) })
			place := fmt.Sprintf("%s:%d", g.Config, line)
			for command, result := range results {
				if result.Code <= 0 || !strings.Contains(result.Stderr, place) || !strings.Contains(result.Stderr, c.cause) {
					t.Errorf("%s exited with %d and said %q; want a failure that names %s and %q", command, result.Code, result.Stderr, place, c.cause)
				}
			}
			if listened() {
				t.Error("a port was opened")
			}
		})
	}

	t.Run("the trace sees a good config's ports", func(t *testing.T) {
		g := rig.NewGateway(t, rig.GatewayOptions{})
		listened := spineTraceListens(t, g)
		g.Start()
		rig.Eventually(t, "a traced listen", listened)
	})
}

// spineTraceListens puts g under strace, and returns a test for whether it has listened.
func spineTraceListens(t *testing.T, g *rig.Gateway) (listened func() bool) {
	trace := filepath.Join(g.Dir, "trace")
	g.Options.Wrapper = []string{"strace", "-f", "-e", "trace=listen", "-o", trace}
	return func() bool {
		text, err := os.ReadFile(trace)
		rig.Check(t, err)
		return strings.Contains(string(text), "listen(")
	}
}
