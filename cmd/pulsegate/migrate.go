package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/migrate"
)

type migrateCommand struct {
	File       string `arg:"" help:"The mosquitto.conf."`
	ID         string `required:"" placeholder:"ID" help:"This gateway's name upstream."`
	StateDir   string `type:"path" default:"/var/lib/pulsegate" placeholder:"DIR" help:"The gateway's state_dir, which gets copies of the users and keys (default ${default})."`
	Connection string `placeholder:"NAME" help:"Which bridge becomes the upstream (default: the first)."`

	RetainedFrom string      `placeholder:"URL" help:"Also copy the retained messages from the Mosquitto at this URL, such as mqtt://localhost. The --from- flags say how to log in there."`
	From         brokerFlags `embed:"" prefix:"from-"`
}

func (c migrateCommand) Run(ctx context.Context) error {
	retained, err := c.fetchRetained(ctx)
	if err != nil {
		return fmt.Errorf("copy the retained messages: %w", err)
	}
	plan, err := migrate.New(c.File, migrate.Options{ID: c.ID, StateDir: c.StateDir, Connection: c.Connection, Retained: retained})
	if err != nil {
		return needsRoot(err)
	}
	checked, err := plan.Apply()
	if err != nil {
		return needsRoot(err)
	}
	for _, note := range slices.Concat(plan.Notes, checked.LoginNotes(), []string{c.retainedNote(len(retained))}) {
		fmt.Fprintln(os.Stderr, words.Safe(note))
	}
	_, err = os.Stdout.WriteString(plan.Config)
	return errors.Join(err, tellGateway(ctx, checked.File))
}

// tellGateway puts the users and keys in force, if a gateway already runs on their copies.
func tellGateway(ctx context.Context, file *config.File) error {
	gateway := control.Client{Dir: file.StateDir}
	for _, copied := range file.CredentialFiles() {
		if !control.InUse(copied) {
			continue
		}
		if err := gateway.ApplyCredentials(ctx, copied); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "What %s now holds is in force in the running gateway.\n", words.Safe(copied))
	}
	return nil
}

func (c migrateCommand) fetchRetained(ctx context.Context) ([]message.Message, error) {
	if c.RetainedFrom == "" {
		return nil, nil
	}
	url, err := transport.ParseURL(c.RetainedFrom)
	if err != nil {
		return nil, fmt.Errorf("--retained-from: %w", err)
	}
	options, err := c.From.options(url)
	if err != nil {
		return nil, fmt.Errorf("%w (here, each login flag begins with --from-)", err)
	}
	options.Clean, options.ClientID = true, cmp.Or(options.ClientID, "pg"+rand.Text()[:16])
	return migrate.FetchRetained(ctx, options)
}

func (c migrateCommand) retainedNote(count int) string {
	if c.RetainedFrom == "" {
		return "Retained messages are not copied. To copy them, run this again with --retained-from mqtt://localhost while Mosquitto runs."
	}
	return fmt.Sprintf("Copied %s, all that this login may read. The gateway takes them in when it next starts.", words.Plural(count, "retained message"))
}
