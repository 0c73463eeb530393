package gateway

import (
	"fmt"
	"slices"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/edge"
)

// reconfigure hands a config to each part.
func (g *Gateway) reconfigure(next *config.Config) error {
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

func (g *Gateway) edgeConfig(c *config.Config) edge.Config {
	broker := c.Edge
	broker.Version, broker.ComesDown = g.Version, c.Bridge.Routes.ComesDown
	return broker
}
