package gateway

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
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

func (g *Gateway) adopt(c *config.Config, refusal error) {
	g.applied.Store(&applied{Config: c, hash: c.Hash(), refusal: refusal})
	g.Level.Set(c.LogLevel)
}

// Reload applies the config and keys as they now are on disk, all or nothing,
// and lists what changed.
func (g *Gateway) Reload() ([]string, error) {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	defer g.wake()
	current := *g.applied.Load()
	changes, err := g.reload(current.Config)
	if err != nil {
		current.refusal = err
		g.applied.Store(&current)
		g.Log.Error("reload refused; the old config stays", "cause", logging.Confidential{Err: err})
		return nil, fmt.Errorf("reload refused, and the old config stays:\n%w", err)
	}
	g.Log.Info("reloaded", "changes", strings.Join(changes, "; "))
	return changes, nil
}

func (g *Gateway) reload(current *config.Config) ([]string, error) {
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
	return changes, g.apply(next, nil)
}

func (g *Gateway) apply(next *config.Config, refusal error) error {
	// This is the one step that can refuse, so it comes first.
	if err := g.watcher.Reconfigure(next.Watch); err != nil {
		return err
	}
	options := next.File.BufferOptions()
	g.store.Reconfigure(options.MaxSize, options.AckDelay)
	g.history.Resize(next.File.HistorySize())
	g.setPriority(next, func() { g.broker.Reconfigure(g.edgeConfig(next)) })
	g.remote.Authorize(next.Operators)
	g.bridge.Reconfigure(next.Bridge)
	g.dependOn(next)
	g.adopt(next, refusal)
	return nil
}

// dependOn includes the config, so that a command knows of the gateway even if state_dir was changed there.
func (g *Gateway) dependOn(c *config.Config) {
	g.socket.DependOn(append(c.File.CredentialFiles(), c.Path))
}

// setPriority tells the buffer of c's routes, which apply gives to the broker.
func (g *Gateway) setPriority(c *config.Config, apply func()) {
	var version string
	if slices.ContainsFunc(c.File.Routes, func(r config.Route) bool { return r.Priority }) {
		version = fmt.Sprintf("%s %+v", g.name, c.File.Routes)
	}
	err := g.store.SetPriority(version, func(topic string) bool {
		lane, _ := c.Bridge.Routes.Up(topic)
		return lane == buffer.Priority
	}, apply)
	if err != nil {
		g.Log.Warn("cannot read the backlog, so a route with priority may pass its own earlier messages", "error", err)
	}
}

// ReloadCredentials applies the key and password files alone, so that a device
// can be revoked while the config is half edited. The caller names the file that
// it changed.
func (g *Gateway) ReloadCredentials(path string) error {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	defer g.wake()
	next := *g.applied.Load()
	before, inUse := next.Config, next.File.CredentialFiles()
	if !slices.ContainsFunc(inUse, func(used string) bool { return osfile.Same(used, path) }) {
		return fmt.Errorf("the config in force names only %s", strings.Join(inUse, " and "))
	}
	var err error
	next.Config, err = before.WithCredentials()
	if err != nil {
		return err
	}
	g.broker.Reconfigure(g.edgeConfig(next.Config))
	g.applied.Store(&next)
	changes, _ := before.Changes(next.Config)
	g.Log.Info("reloaded", "changes", strings.Join(changes, "; "))
	if g.socket.Shares(path) {
		return fmt.Errorf("gateway %s has read it, but another gateway uses %s too; reload that one", g.name, path)
	}
	return nil
}
