package glob

import "testing"

func TestPatternsMeanWhatTheyDoInAShell(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"site-*", "site-1", true}, {"site-?", "site-10", false}, {"site-[1-3]", "site-2", true},
		{"site-[!1]", "site-1", false}, {"site-[!1]", "site-2", true}, {"site-[^1]", "site-2", true},
		{"[a!]", "!", true}, {`\[!1]`, "[!1]", true}, {`\\[!1]`, `\2`, true},
	} {
		if got := Match(c.pattern, c.name); got != c.want || Check(c.pattern) != nil {
			t.Errorf("%s on %s: %v, %v", c.pattern, c.name, got, Check(c.pattern))
		}
	}
	for _, bad := range []string{"[", "a[!", "[!]", `a\`} {
		if Check(bad) == nil || Match(bad, bad) {
			t.Errorf("%s is taken for a pattern", bad)
		}
	}
}
