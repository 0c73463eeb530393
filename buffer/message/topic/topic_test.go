package topic

import (
	"slices"
	"strings"
	"testing"
)

func TestMatchFollowsTheSpecificationsExamples(t *testing.T) {
	for _, c := range []struct {
		filter, name string
		want         bool
	}{
		{"sport/#", "sport", true}, {"sport/#", "sport/a/b", true}, {"sport/+", "sport", false},
		{"sport/+", "sport/", true}, {"+/+", "/finance", true}, {"+", "/finance", false},
		{"gate/+/#", "gate/a", true}, {"#", "$SYS/x", false}, {"+/x", "$SYS/x", false},
		{"$SYS/#", "$SYS/x", true}, {"a", "a/b", false}, {"a/b", "a", false}, {"A", "a", false},
	} {
		if got := Match(c.filter, c.name); got != c.want {
			t.Errorf("Match(%q, %q) = %v", c.filter, c.name, got)
		}
	}
}

func paths(depth int, levels ...string) []string {
	all := slices.Clone(levels)
	if depth > 1 {
		for _, rest := range paths(depth-1, levels...) {
			for _, level := range levels {
				all = append(all, level+"/"+rest)
			}
		}
	}
	return all
}

// Access rules rest on this: a filter never covers one that selects more.
func TestCoverAndOverlapAgreeWithTheNamesSelected(t *testing.T) {
	names := paths(4, "a", "b", "$s")
	filters := slices.DeleteFunc(paths(3, "a", "$s", "+", "#"), func(f string) bool { return CheckFilter(f) != nil })
	for _, a := range filters {
		for _, b := range filters {
			overlap, escapes := false, false
			for _, name := range names {
				overlap = overlap || Match(a, name) && Match(b, name)
				escapes = escapes || Match(b, name) && !Match(a, name)
			}
			if Overlap(a, b) != overlap {
				t.Errorf("Overlap(%q, %q) = %v", a, b, !overlap)
			}
			if Match(a, b) && escapes {
				t.Errorf("%q covers %q, which selects more", a, b)
			}
		}
	}
}

func TestChecks(t *testing.T) {
	for _, c := range []struct {
		text                string
		name, filter, level bool
	}{
		{"plc-1", true, true, true}, {"Küche 2", true, true, true}, {"a/b", true, true, false},
		{"a/+/#", false, true, false}, {"a/b#", false, false, false}, {"a+/b", false, false, false},
		{"#/a", false, false, false}, {"", false, false, false}, {"a\x00", false, false, false},
		{"\xff", false, false, false}, {"a\nb", true, true, false},
		{strings.Repeat("x", 1024), true, true, true}, {strings.Repeat("x", 1025), true, true, false},
	} {
		got := [3]bool{CheckName(c.text) == nil, CheckFilter(c.text) == nil, CheckLevel(c.text) == nil}
		if want := [3]bool{c.name, c.filter, c.level}; got != want {
			t.Errorf("%q valid as name, filter, level: %v, want %v", c.text, got, want)
		}
	}
}
