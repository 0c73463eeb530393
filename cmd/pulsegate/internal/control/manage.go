package control

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// Removed says which of the names in a request the gateway had.
type Removed struct {
	Removed []string `json:"removed"`
	Absent  []string `json:"absent"`
}

// Setting is one that a command can change.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"` // as TOML
	// File is the config's own value, where an override replaces it.
	File string `json:"file,omitempty"`
}

// Remote is the state of remote management, while it is on.
type Remote struct {
	Operators   int    `json:"operators"`
	Fingerprint string `json:"fingerprint"` // of the key that signs the answers
}

// Change is a remote request that was to change something.
type Change struct {
	ID      string    `json:"id"`
	Issued  time.Time `json:"issued"` // by the operator's clock
	Signer  string    `json:"signer"`
	Command string    `json:"command"`
	Result  string    `json:"result"` // done, failed, interrupted, or empty while it runs
	Error   string    `json:"error,omitempty"`
}

// Manager does for an operator what otherwise takes a login and an editor.
type Manager interface {
	RevokeKeys(identities []string) (Removed, error)
	RevokeUsers(users []string) (Removed, error)
	Settings() []Setting
	// Override takes TOML. It and ClearOverrides list what changed.
	Override(text string) ([]string, error)
	// ClearOverrides clears all of them if no key is given.
	ClearOverrides(keys []string) ([]string, error)
	Logs(lines int) []string
	RemoteChanges() []Change
}

// HandleManager adds the manager's requests to mux.
func HandleManager(mux *http.ServeMux, m Manager) {
	handle(mux, "POST /revoke-keys", func(r *http.Request) (Removed, error) { return m.RevokeKeys(r.URL.Query()["name"]) })
	handle(mux, "POST /revoke-users", func(r *http.Request) (Removed, error) { return m.RevokeUsers(r.URL.Query()["name"]) })
	handle(mux, "GET /settings", func(*http.Request) ([]Setting, error) { return m.Settings(), nil })
	handle(mux, "POST /settings/set", func(r *http.Request) (Reloaded, error) { return reloaded(m.Override(r.FormValue("toml"))) })
	handle(mux, "POST /settings/unset", func(r *http.Request) (Reloaded, error) { return reloaded(m.ClearOverrides(r.URL.Query()["key"])) })
	handle(mux, "GET /requests", func(*http.Request) ([]Change, error) { return m.RemoteChanges(), nil })
	handle(mux, "GET /logs", func(r *http.Request) ([]string, error) {
		lines, err := strconv.Atoi(r.FormValue("lines"))
		return m.Logs(lines), err
	})
}

func reloaded(changes []string, err error) (Reloaded, error) {
	return Reloaded{Changes: append([]string{}, changes...)}, err
}

// Remove tries remove on each name, once.
func Remove(names []string, remove func(string) bool) Removed {
	result := Removed{Removed: []string{}, Absent: []string{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if remove(name) {
			result.Removed = append(result.Removed, name)
		} else {
			result.Absent = append(result.Absent, name)
		}
	}
	return result
}

// Revoke has the gateway remove names from its files, and end their
// connections. The kind of credential is "key" or "user".
func (c Client) Revoke(ctx context.Context, kind string, names []string) (Removed, error) {
	return ask[Removed](ctx, c, "POST /revoke-"+kind+"s", url.Values{"name": names})
}

// Settings returns those that a command can change.
func (c Client) Settings(ctx context.Context) ([]Setting, error) {
	return ask[[]Setting](ctx, c, "GET /settings", nil)
}

// Override lays TOML over the gateway's config.
func (c Client) Override(ctx context.Context, text string) (Reloaded, error) {
	return ask[Reloaded](ctx, c, "POST /settings/set", url.Values{"toml": {text}})
}

// ClearOverrides returns settings to the config's values: all of them, if no key is given.
func (c Client) ClearOverrides(ctx context.Context, keys []string) (Reloaded, error) {
	return ask[Reloaded](ctx, c, "POST /settings/unset", url.Values{"key": keys})
}

// Logs returns the last lines of the gateway's log.
func (c Client) Logs(ctx context.Context, lines int) ([]string, error) {
	return ask[[]string](ctx, c, "GET /logs", url.Values{"lines": {strconv.Itoa(lines)}})
}

// RemoteChanges returns the latest changes that operators have asked for.
func (c Client) RemoteChanges(ctx context.Context) ([]Change, error) {
	return ask[[]Change](ctx, c, "GET /requests", nil)
}
