package retained

import (
	"slices"
	"testing"
)

func TestMatchSetAndDelete(t *testing.T) {
	var tree Tree[string]
	names := []string{"a", "a/b", "a/b/c", "/", "$foo/x"}
	for _, name := range names {
		tree.Set(name, &name)
	}
	tree.Delete("a/b")
	tree.Delete("a/never/set")
	for filter, want := range map[string][]string{
		"a/#": {"a", "a/b/c"}, "#": {"/", "a", "a/b/c"}, "+/+": {"/"}, "$foo/#": {"$foo/x"}, "a/b": nil, "a/+/c/#": {"a/b/c"},
	} {
		var got []string
		found, _ := tree.Match(filter)
		for _, name := range found {
			got = append(got, *name)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", filter, got, want)
		}
	}
	for _, name := range names {
		if found := tree.Get(name) != nil; found != (name != "a/b") {
			t.Errorf("Get(%q) found %v", name, found)
		}
		tree.Delete(name)
	}
	if len(tree.children) != 0 {
		t.Errorf("empty branches remain: %v", tree.children)
	}
}
