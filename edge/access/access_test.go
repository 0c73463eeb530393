package access

import (
	"fmt"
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
		{"{device}", "gate/a/x", false, false},
		{"$SYS", "$SYS/log", false, false},
	} {
		client := &Client{Device: c.device}
		if publish, subscribe := p.MayPublish(client, c.wanted), p.MaySubscribe(client, c.wanted); publish != c.publish || subscribe != c.subscribe {
			t.Errorf("%q and %q: publish %v, subscribe %v", c.device, c.wanted, publish, subscribe)
		}
	}
}

func TestSuggestedRuleAllowsThatDeviceAlone(t *testing.T) {
	const device, wanted = `[a*"]`, `site/"x"`
	var rule Rule
	lines := strings.NewReplacer("[[access]] ", "", " publish", "\npublish").Replace(Suggest(&Client{Device: device}, Publish, wanted))
	if err := toml.Unmarshal([]byte(lines), &rule); err != nil {
		t.Fatal(err)
	}
	p := NewPolicy("gw", []Rule{rule})
	if rule.Check() != nil || !p.MayPublish(&Client{Device: device}, wanted) || p.MayPublish(&Client{Device: "a"}, wanted) {
		t.Fatalf("suggested %+v", rule)
	}
}

func TestCheck(t *testing.T) {
	for _, rule := range []Rule{{Devices: []string{"["}}, {Publish: []string{"a/#/b"}}, {Subscribe: []string{""}}, {Deny: []string{"a/%c"}}, {Publish: []string{"{id}/#"}}} {
		if rule.Check() == nil {
			t.Errorf("accepted %+v", rule)
		}
	}
}

func TestRulesByUser(t *testing.T) {
	p := NewPolicy("gw", []Rule{
		{Users: []string{"ha"}, Publish: []string{"#"}, Subscribe: []string{"#"}},
		{Users: []string{"guest"}, Subscribe: []string{"#"}, Deny: []string{"locks/#", "dev/guest/secret"}},
		{Anonymous: true, Subscribe: []string{"public/#"}},
		{Listeners: []string{":9001"}, Publish: []string{"panel/#"}},
		{Deny: []string{"gate/+/firmware"}},
		{Fallback: true, Publish: []string{"dev/{user}/#", "status/{client_id}", "log"}, Deny: []string{"dev/{user}/config", "admin/#"}},
	})
	ha, guest, plug := Client{User: "ha", ID: "x", Mode: Rules}, Client{User: "guest", ID: "x", Mode: Rules}, Client{User: "plug", ID: "hall/1", Mode: Rules}
	for _, c := range []struct {
		client        Client
		name          string
		publish, read bool
	}{
		{ha, "locks/door", true, true},
		{ha, "admin/x", true, true}, // a fallback's denial gives way to another rule's grant
		{ha, "gate/a/firmware", false, false},
		{ha, "$SYS/broker/uptime", false, false},
		{guest, "tele/x", false, true},
		{guest, "locks/door", false, false},
		{guest, "dev/guest/x", true, true},
		{guest, "dev/guest/secret", false, false},
		{plug, "dev/plug/x", true, false},
		{plug, "dev/plug/config", false, false},
		{plug, "dev/guest/x", false, false},
		{plug, "status/hall/1", true, false},
		{plug, "public/x", false, false},
		{plug, "panel/x", false, false},
		{Client{User: "plug", ID: "+", Mode: Rules}, "status/x", false, false},
		{Client{User: "plug", ID: "+", Mode: Rules}, "log", false, false},
		{Client{User: "{client_id}", ID: "ha", Mode: Rules}, "dev/ha/x", false, false},
		{Client{ID: "x", Mode: Rules}, "public/x", false, true},
		{Client{ID: "x", Mode: Rules}, "dev//x", false, false},
		{Client{ID: "x", Listener: ":9001", Mode: Rules}, "panel/x", true, false},
		{Client{Device: "a", Mode: Rules}, "gate/a/x", false, false},
		{Client{Device: "a"}, "gate/a/x", true, true},
		{Client{Device: "a"}, "gate/a/firmware", false, false},
		{Client{Device: "a", Mode: All}, "admin/x", true, true},
		{Client{Device: "a", Mode: All}, "gate/b/firmware", false, false},
	} {
		if publish, read := p.MayPublish(&c.client, c.name), p.MayRead(&c.client, c.name); publish != c.publish || read != c.read {
			t.Errorf("%+v and %q: publish %v, read %v", c.client, c.name, publish, read)
		}
	}
}

func TestWideSubscriptionIsGrantedAndFiltered(t *testing.T) {
	p := NewPolicy("gw", []Rule{{Users: []string{"plug"}, Subscribe: []string{"cmnd/#"}, Deny: []string{"cmnd/secret"}}})
	ruled, confined := &Client{User: "plug", Mode: Rules}, &Client{Device: "plug", User: "plug"}
	if !p.MaySubscribe(ruled, "#") || p.MaySubscribe(confined, "#") || !p.MaySubscribe(confined, "cmnd/#") {
		t.Error("the wrong subscriptions are granted")
	}
	for _, c := range []*Client{ruled, confined} {
		if !p.MayDeliver(c, "cmnd/power") || p.MayDeliver(c, "cmnd/secret") {
			t.Errorf("%+v is sent the wrong topics", c)
		}
	}
	if p.MayDeliver(ruled, "tele/x") {
		t.Error("a topic that no rule grants is delivered")
	}
}

func BenchmarkMayDeliverAmongManyUsers(b *testing.B) {
	rules := []Rule{{Subscribe: []string{"dev/{user}/#", "status/{client_id}"}}}
	for i := range 10_000 {
		rules = append(rules, Rule{Users: []string{fmt.Sprint("user-", i)}, Subscribe: []string{fmt.Sprintf("site/%d/#", i)}})
	}
	p, c := NewPolicy("gw", rules), &Client{User: "user-7", ID: "x", Mode: Rules}
	for b.Loop() {
		if !p.MayDeliver(c, "site/7/temperature") {
			b.Fatal("denied")
		}
	}
}
