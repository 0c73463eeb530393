package gateway

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer/osfile"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
)

// applied is the config in force. It is replaced, and never changed.
type applied struct {
	*config.Config
	hash    string
	refusal error // of the last reload, if that failed
}

// liveConfig holds the config in force, and makes each change to it, one at a time.
type liveConfig struct {
	log              *slog.Logger
	level            *slog.LevelVar
	applyAll         func(*config.Config) error // to every part, or to none
	applyCredentials func(*config.Config)
	shared           func(file string) bool // with another gateway
	changed          func()

	changing sync.Mutex
	applied  atomic.Pointer[applied]
}

func (l *liveConfig) adopt(c *config.Config, refusal error) {
	l.applied.Store(&applied{Config: c, hash: c.Hash(), refusal: refusal})
	l.level.Set(c.LogLevel)
}

// Reload applies the config and keys as they now are on disk, all or nothing,
// and lists what changed.
func (l *liveConfig) Reload() ([]string, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	defer l.changed()
	current := *l.applied.Load()
	changes, err := l.reload(current.Config)
	if err != nil {
		current.refusal = err
		l.applied.Store(&current)
		l.log.Error("reload refused; the old config stays", "cause", logging.Confidential{Err: err})
		return nil, fmt.Errorf("reload refused, and the old config stays:\n%w", err)
	}
	l.log.Info("reloaded", "changes", strings.Join(changes, "; "))
	return changes, nil
}

func (l *liveConfig) reload(current *config.Config) ([]string, error) {
	next, err := config.Load(current.Path)
	if err == nil {
		err = next.OverridesErr
	}
	if err != nil {
		return nil, err
	}
	changes, needRestart := current.Changes(next)
	if len(needRestart) > 0 {
		return nil, fmt.Errorf("changing %s needs a restart: systemctl restart pulsegate", strings.Join(needRestart, " and "))
	}
	return changes, l.apply(next, nil)
}

func (l *liveConfig) apply(next *config.Config, refusal error) error {
	err := l.applyAll(next)
	if err == nil {
		l.adopt(next, refusal)
	}
	return err
}

// changeOverrides stores the new ones before it applies them, so that what is in force outlasts a restart.
func (l *liveConfig) changeOverrides(change func(config.Overrides) (config.Overrides, error)) ([]string, error) {
	l.changing.Lock()
	defer l.changing.Unlock()
	defer l.changed()
	current := l.applied.Load()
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
	if err := l.apply(next, current.refusal); err != nil {
		return nil, errors.Join(err, current.SaveOverrides())
	}
	changes, _ := current.Changes(next)
	l.log.Info("settings changed by command", "changes", strings.Join(changes, "; "))
	return changes, nil
}

// ReloadCredentials applies the key and password files alone, so that a device
// can be revoked while the config is half edited. The caller names the file that
// it changed.
func (l *liveConfig) ReloadCredentials(path string) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	defer l.changed()
	next := *l.applied.Load()
	before, inUse := next.Config, next.File.CredentialFiles()
	if !slices.ContainsFunc(inUse, func(used string) bool { return osfile.Same(used, path) }) {
		return fmt.Errorf("the config in force names only %s", strings.Join(inUse, " and "))
	}
	var err error
	next.Config, err = before.WithCredentials()
	if err != nil {
		return err
	}
	l.applyCredentials(next.Config)
	l.applied.Store(&next)
	changes, _ := before.Changes(next.Config)
	l.log.Info("reloaded", "changes", strings.Join(changes, "; "))
	if l.shared(path) {
		return fmt.Errorf("this gateway has read it, but another one uses %s too; reload that one", path)
	}
	return nil
}
