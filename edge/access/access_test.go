package access

import (
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestPolicy(t *testing.T) {
	p := NewPolicy("gw", []Rule{
		{Devices: []string{"plc-*"}, Publish: []string{"site/{device}/{device}-out"}, Subscribe: []string{"site/+/alarm"}},
		{Publish: []string{"{device}/log"}, Subscribe: []string{"{device}/#"}},
	})
	for _, c := range []struct {
		device, wanted     string
		publish, subscribe bool
	}{
		{"a", "gate/a/heartbeat", true, true},
		{"a", "cmd/a/reboot", false, true},
		{"a", "gate/ab/heartbeat", false, false},
		{"a", "gate/+/heartbeat", false, false},
		{"plc-1", "site/plc-1/plc-1-out", true, false},
		{"plc-1", "site/plc-2/plc-2-out", false, false},
		{"plc-1", "site/x/alarm", false, true},
		{"plc-1", "site/#", false, false},
		{"pump", "site/x/alarm", false, false},
		{"+", "gate/a/x", false, false},
		{"#", "gate/a/x", false, false},
		{"a/b", "gate/a/b/x", false, false},
		{"{device}", "gate/a/x", false, false},
		{"$SYS", "$SYS/log", false, false},
	} {
		client := Client{Device: c.device}
		if publish, subscribe := p.MayPublish(client, c.wanted), p.MaySubscribe(client, c.wanted); publish != c.publish || subscribe != c.subscribe {
			t.Errorf("%q and %q: publish %v, subscribe %v", c.device, c.wanted, publish, subscribe)
		}
	}
}

func TestSuggestedRuleAllowsThatDeviceAlone(t *testing.T) {
	const device, wanted = `[a*"]`, `site/"x"`
	var rule Rule
	lines := strings.NewReplacer("[[access]] ", "", " publish", "\npublish").Replace(Suggest(device, "publish", wanted))
	if err := toml.Unmarshal([]byte(lines), &rule); err != nil {
		t.Fatal(err)
	}
	p := NewPolicy("gw", []Rule{rule})
	if rule.Check() != nil || !p.MayPublish(Client{Device: device}, wanted) || p.MayPublish(Client{Device: "a"}, wanted) {
		t.Fatalf("suggested %+v", rule)
	}
}

func TestCheck(t *testing.T) {
	for _, rule := range []Rule{{Devices: []string{"["}}, {Publish: []string{"a/#/b"}}, {Subscribe: []string{""}}} {
		if rule.Check() == nil {
			t.Errorf("accepted %+v", rule)
		}
	}
}
