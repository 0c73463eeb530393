package topic

import "testing"

func TestPlaceholderThatIsNotFilledInIsRefused(t *testing.T) {
	for text, valid := range map[string]bool{
		"a/{device}/#": true, "caf%c3%a9/#": true, "a/{8f2a-77}": true, "100%/used": true,
		"a/%c": false, "a/%u/#": false, "a/{id}/#": false, "a/{Device}": false, "{device}/{client_id}": false,
	} {
		if err := CheckPlaceholders(text, "{device}"); (err == nil) != valid {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestEscapedNameIsOneLevel(t *testing.T) {
	if got := EscapeLevel("hall/lamp+#1"); got != "hall%2Flamp%2B%231" || CheckLevel(got) != nil {
		t.Errorf("got %q", got)
	}
}
