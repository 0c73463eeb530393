package main

import (
	"context"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// These commands exist only under `remote`, or have another form there.

type logsCommand struct {
	Lines int `short:"n" default:"50" help:"How many, up to 500."`
	format
}

func (c logsCommand) Run(ctx context.Context, gateway control.Client) error {
	lines, err := gateway.Logs(ctx, c.Lines)
	if err != nil {
		return err
	}
	return show(c.format, lines, view.View.Logs)
}

type requestsCommand struct{ format }

func (c requestsCommand) Run(ctx context.Context, gateway control.Client) error {
	changes, err := gateway.RemoteChanges(ctx)
	if err != nil {
		return err
	}
	return show(c.format, changes, view.View.RemoteChanges)
}

// credentialKind tells `key revoke` from `user revoke`.
type credentialKind interface{ noun() string }

type (
	keyKind  struct{}
	userKind struct{}
)

func (keyKind) noun() string  { return "key" }
func (userKind) noun() string { return "user" }

type remoteCredentials[Kind credentialKind] struct {
	Revoke remoteRevokeCommand[Kind] `cmd:"" help:"Remove them, and end their connections."`
}

type remoteRevokeCommand[Kind credentialKind] struct {
	Names []string `arg:"" name:"name" help:"Whom to revoke."`
	format
}

func (c remoteRevokeCommand[Kind]) Run(ctx context.Context, gateway control.Client) error {
	var kind Kind
	removed, err := gateway.Revoke(ctx, kind.noun(), c.Names)
	if err != nil {
		return err
	}
	return show(c.format, removed, func(v view.View, r control.Removed) { v.Revoked(r, kind.noun()) })
}

type remoteBuffer struct {
	Show  showBufferCommand  `cmd:"" default:"withargs" help:"Show what waits for the upstream: count, age, and by device."`
	Dead  deadLettersCommand `cmd:"" help:"List the dead letters, without their payloads."`
	Retry retryCommand       `cmd:"" help:"Try dead letters again now."`
	Drop  dropCommand        `cmd:"" help:"Delete dead letters for good."`
}
