package gateway

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/passwords"
)

// manager implements control.Manager.
type manager struct {
	config        *liveConfig
	recentLog     *logging.Recent
	remoteChanges func() []control.Change
}

func (m manager) RevokeKeys(identities []string) (result control.Removed, err error) {
	c := m.config.applied.Load()
	err = keys.Edit(c.File.Keys.File, c.File.StateDir, func(set keys.Set) error {
		result = control.Remove(identities, func(identity string) bool {
			had := set[identity] != nil || c.Edge.Keys[identity] != nil
			delete(set, identity)
			return had
		})
		return nil
	})
	if err == nil {
		err = m.config.ReloadCredentials(c.File.Keys.File)
	}
	return result, notRevoked(err)
}

func (m manager) RevokeUsers(users []string) (result control.Removed, err error) {
	// What is in the files and what is in force may differ, and a user has to go from both.
	inForce := m.config.applied.Load().Config
	onDisk, err := inForce.WithCredentials()
	if err != nil {
		return result, notRevoked(err)
	}
	result = control.Remove(users, func(user string) bool { return inForce.HasUser(user) || onDisk.HasUser(user) })
	err = passwords.Revoke(inForce.File.PasswordFiles(), inForce.File.StateDir, control.Remove(users, onDisk.HasUser).Removed)
	for _, file := range inForce.File.PasswordFiles() {
		err = errors.Join(err, m.config.ReloadCredentials(file))
	}
	return result, notRevoked(err)
}

func notRevoked(err error) error {
	if err != nil {
		return fmt.Errorf("the revocation is not in force: %w", err)
	}
	return nil
}

func (m manager) Settings() []control.Setting { return m.config.applied.Load().Settings() }

func (m manager) Override(text string) ([]string, error) {
	added, err := config.ParseOverrides("", text)
	if err != nil {
		return nil, err
	}
	return m.config.changeOverrides(func(current config.Overrides) (config.Overrides, error) {
		all := config.Overrides{}
		maps.Copy(all, current)
		maps.Copy(all, added)
		return all, nil
	})
}

func (m manager) ClearOverrides(keys []string) ([]string, error) {
	return m.config.changeOverrides(func(current config.Overrides) (config.Overrides, error) {
		if len(keys) == 0 {
			return nil, nil
		}
		return current.Without(keys)
	})
}

func (m manager) Logs(count int) []string {
	var hidden []string
	for _, secret := range m.config.applied.Load().Secrets() {
		hidden = append(hidden, secret, "[secret]")
	}
	hide, lines := strings.NewReplacer(hidden...), m.recentLog.Last(count)
	for i, line := range lines {
		lines[i] = hide.Replace(line)
	}
	return lines
}

func (m manager) RemoteChanges() []control.Change { return m.remoteChanges() }
