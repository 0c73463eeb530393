package gateway

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

// manager implements control.Manager.
type manager struct{ *Gateway }

func (g *Gateway) newRemote(c *config.Config, commands http.Handler) *remote.Server {
	server := remote.NewServer(remote.Options{
		Gateway: g.name, Dir: c.File.StateDir, Clock: g.Clock, Log: g.Log, Link: g.bridge, Handler: commands,
		Report: g.reportEvent,
	})
	server.Authorize(c.Operators)
	return server
}

func (m manager) RevokeKeys(identities []string) (result control.Removed, err error) {
	c := m.applied.Load()
	err = keys.Edit(c.File.Keys.File, c.File.StateDir, func(set keys.Set) error {
		result = control.Remove(identities, func(identity string) bool {
			had := set[identity] != nil || c.Edge.Keys[identity] != nil
			delete(set, identity)
			return had
		})
		return nil
	})
	if err == nil {
		err = m.ReloadCredentials(c.File.Keys.File)
	}
	return result, notRevoked(err)
}

func (m manager) RevokeUsers(users []string) (result control.Removed, err error) {
	// What is in the files and what is in force may differ, and a user has to go from both.
	inForce := m.applied.Load().Config
	onDisk, err := inForce.WithCredentials()
	if err != nil {
		return result, notRevoked(err)
	}
	result = control.Remove(users, func(user string) bool { return inForce.HasUser(user) || onDisk.HasUser(user) })
	err = passwords.Revoke(inForce.File.PasswordFiles(), inForce.File.StateDir, control.Remove(users, onDisk.HasUser).Removed)
	for _, file := range inForce.File.PasswordFiles() {
		err = errors.Join(err, m.ReloadCredentials(file))
	}
	return result, notRevoked(err)
}

func notRevoked(err error) error {
	if err != nil {
		return fmt.Errorf("the revocation is not in force: %w", err)
	}
	return nil
}

func (m manager) Settings() []control.Setting { return m.applied.Load().Settings() }

func (m manager) Override(text string) ([]string, error) {
	added, err := config.ParseOverrides("", text)
	if err != nil {
		return nil, err
	}
	return m.changeOverrides(func(current config.Overrides) (config.Overrides, error) {
		all := config.Overrides{}
		maps.Copy(all, current)
		maps.Copy(all, added)
		return all, nil
	})
}

func (m manager) ClearOverrides(keys []string) ([]string, error) {
	return m.changeOverrides(func(current config.Overrides) (config.Overrides, error) {
		if len(keys) == 0 {
			return nil, nil
		}
		return current.Without(keys)
	})
}

// changeOverrides stores the new ones before it applies them, so that what is in force outlasts a restart.
func (m manager) changeOverrides(change func(config.Overrides) (config.Overrides, error)) ([]string, error) {
	m.reloading.Lock()
	defer m.reloading.Unlock()
	defer m.wake()
	current := m.applied.Load()
	overrides, err := change(current.Overrides)
	if err != nil {
		return nil, err
	}
	next, err := current.WithOverrides(overrides)
	if err == nil {
		err = next.SaveOverrides()
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	if err := m.apply(next, current.refusal); err != nil {
		return nil, errors.Join(err, current.SaveOverrides())
	}
	changes, _ := current.Changes(next)
	m.Log.Info("settings changed by command", "changes", strings.Join(changes, "; "))
	return changes, nil
}

func (m manager) Logs(count int) []string {
	var hidden []string
	for _, secret := range m.applied.Load().Secrets() {
		hidden = append(hidden, secret, "[secret]")
	}
	hide, lines := strings.NewReplacer(hidden...), m.RecentLog.Last(count)
	for i, line := range lines {
		lines[i] = hide.Replace(line)
	}
	return lines
}

func (m manager) RemoteChanges() []control.Change { return m.remote.Changes() }

// managedStatus adds to status what has been set from outside the config.
func (g *Gateway) managedStatus(status *control.Status) {
	status.Overrides = slices.Sorted(maps.Keys(g.applied.Load().Overrides))
	if fingerprint, operators := g.remote.Status(); operators > 0 {
		status.Remote = &control.Remote{Operators: operators, Fingerprint: fingerprint}
	}
}
