package main

import "testing"

func TestVersionFollowsTheBuild(t *testing.T) {
	for module, want := range map[string]string{
		"v0.3.1":                             "0.3.1",
		"(devel)":                            release,
		"v0.0.0-20270102150405-0123456789ab": release + "+0123456",
		"v0.1.1-0.20270102150405-0123456789ab+dirty": release + "+0123456.dirty",
	} {
		if got := versionOf(module); got != want {
			t.Errorf("%s: got %s, want %s", module, got, want)
		}
	}
}
