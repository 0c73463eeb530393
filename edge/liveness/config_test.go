package liveness_test

import (
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/edge/liveness"
)

func TestBadConfigIsRefusedWithItsCause(t *testing.T) {
	for cause, config := range map[string]Config{
		"is not filled in":   {HeartbeatTopics: []string{"gate/{client}/hb"}},
		"only once":          {HeartbeatTopics: []string{"{device}/{device}"}},
		"last level":         {HeartbeatTopics: []string{"#/{device}"}},
		"needs the devices":  {Periods: []Period{{Every: second}}},
		"is not between":     {Periods: []Period{{Devices: []string{"*"}}}},
		`pattern "[a"`:       {Ignore: []string{"[a"}},
		"cannot hold /":      {Expected: []string{"a/b"}},
		"not patterns":       {Expected: []string{"plc-*"}},
		"expected and ignor": {Expected: []string{"a"}, Ignore: []string{"*"}},
		"negative":           {ForgetAfter: -1},
		"longer than 1024":   {Expected: []string{strings.Repeat("a", 1025)}},
		"away cannot":        {Periods: []Period{{Devices: []string{"*"}, Away: -1}}},
		"of some equipment":  {Equipment: []liveness.Equipment{{Devices: []string{"*"}}}},
		"that are behind it": {Equipment: []liveness.Equipment{{Name: "ap"}}},
		"nor a prefix":       {Equipment: []liveness.Equipment{{Name: "ap", Devices: []string{"10.0.0.0/33"}}}},
		"two pieces":         {Equipment: []liveness.Equipment{{Name: "ap", Devices: []string{"a"}}, {Name: "ap", Devices: []string{"b"}}}},
		"max_devices is 1":   {Expected: []string{"a", "b"}, MaxDevices: 1},
	} {
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
}
