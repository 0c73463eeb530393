package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// The exit code of remote when a gateway has not answered yet.
const exitWaiting = 3

// operator runs the commands in turn, on the box, at the monitor and from afar.
type operator struct {
	site     *site
	commands int
}

func (o *operator) work() {
	g := o.site.gateway
	tasks := []func(){
		func() { g.Run("devices") },
		func() { o.ask("status") },
		func() { g.Run("report", "--csv") },
		func() { g.Run("silence", "dev-000*", "--for", "10s", "--reason", "soak") },
		func() { o.ask("config", "set", fmt.Sprint("limits.max_subscriptions=", 1000+o.commands)) },
		func() { g.Run("events", "--since", "1m") },
		func() { g.Run("user", "add", "visitor"); g.Run("user", "revoke", "visitor") },
		func() { rig.Run(o.site.t, rig.Binary(o.site.t), "report", "--state", o.site.monitorState) },
		func() { o.ask("devices") },
		o.backUp,
	}
	tasks[o.commands%len(tasks)]()
	o.commands++
}

// ask does not wait long, since the link may be down. The request then runs later.
func (o *operator) ask(args ...string) {
	result := o.site.remote(time.Second, args...)
	if result.Code != 0 && result.Code != exitWaiting {
		o.site.t.Errorf("remote %s: %+v", strings.Join(args, " "), result)
	}
}

func (o *operator) backUp() {
	file := filepath.Join(o.site.gateway.Dir, "backup.tar.gz")
	o.site.gateway.Run("backup", file)
	rig.Check(o.site.t, os.Remove(file))
}

// review checks that the gateway can still be managed, and that it and the
// monitor have each device's history.
func (o *operator) review(fleet *rig.Fleet) {
	t := o.site.t
	if result := o.site.remote(rig.Patience, "requests"); result.Code != 0 {
		t.Errorf("remote requests: %+v", result)
	}
	type row struct {
		Device  string
		Seconds struct{ Online int }
	}
	for who, text := range map[string]string{
		"gateway": o.site.gateway.Run("report", "--json"),
		"monitor": rig.Run(t, rig.Binary(t), "report", "--json", "--state", o.site.monitorState),
	} {
		seen := 0
		for _, r := range rig.Decode[[]row](t, []byte(text)) {
			if strings.HasPrefix(r.Device, "dev-") && r.Seconds.Online > 0 {
				seen++
			}
		}
		if seen != len(fleet.Devices) {
			t.Errorf("the %s's report has %d of %d devices online at some time", who, seen, len(fleet.Devices))
		}
	}
}
