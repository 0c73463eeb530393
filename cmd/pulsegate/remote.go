package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/arguments"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/gateway"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/remote"
)

type remoteCommand struct {
	URL           string          `short:"L" required:"" env:"PULSEGATE_URL" placeholder:"URL" help:"The gateways' upstream broker: mqtt, mqtts, ws or wss."`
	SignWith      string          `required:"" type:"path" env:"PULSEGATE_SIGN_WITH" placeholder:"KEY" help:"Your OpenSSH private key, or its .pub file to sign through the agent."`
	Gateway       []string        `short:"g" required:"" sep:"none" placeholder:"PATTERN" help:"A gateway's id, or a pattern such as 'site-*'. May be repeated."`
	Wait          config.Duration `default:"15s" help:"How long to wait for answers."`
	Expires       config.Duration `default:"7d" help:"How long the request stays valid for a gateway that is offline."`
	KnownGateways string          `type:"path" placeholder:"FILE" help:"Where the gateways' keys are pinned (default: known_gateways, beside your key)."`
	TrustNewKey   bool            `help:"Accept a gateway whose key has changed, as after its box was replaced."`
	brokerFlags

	// Each of these makes one request of its control.Client.
	Status   statusCommand               `cmd:"" help:"Show the uplink, the backlog, the devices and any warnings."`
	Devices  devicesCommand              `cmd:"" help:"List devices, show the evidence on one, or forget some."`
	Events   eventsCommand               `cmd:"" help:"Show verdicts and events."`
	Report   reportCommand               `cmd:"" help:"Show each device's availability, and whose fault the gaps were."`
	Silence  silenceCommand              `cmd:"" help:"Hold back alerts during maintenance."`
	Logs     logsCommand                 `cmd:"" help:"Show the last lines of the log."`
	Buffer   remoteBuffer                `cmd:"" help:"Show the backlog, and manage dead letters."`
	Keys     remoteCredentials[keyKind]  `cmd:"" name:"key" help:"Revoke pre-shared keys."`
	Users    remoteCredentials[userKind] `cmd:"" name:"user" help:"Revoke users."`
	Settings settingsCommand             `cmd:"" name:"config" help:"Show or override limits, liveness, access and routes."`
	Requests requestsCommand             `cmd:"" help:"Show the last remote changes, and what became of them."`
}

func (*remoteCommand) Help() string {
	return "It runs on your own machine and needs no config file. A gateway answers only if\n" +
		"your public key is in its remote.authorized_keys.\n\n" +
		"    pulsegate remote --url mqtts://broker.example --sign-with ~/.ssh/id_ed25519 \\\n" +
		"        --gateway 'site-*' key revoke pump-3"
}

func isRemote(line *kong.Context) bool { return strings.HasPrefix(line.Command()+" ", "remote ") }

// onlyOnTheBox explains a line that stops at a command which `remote` lacks, and
// returns nil for any other. Only the box's grammar knows such a command.
func onlyOnTheBox(line *kong.Context) error {
	if !isRemote(line) || line.Error == nil {
		return nil
	}
	var typed, rest []string
	for _, step := range line.Path {
		rest = step.Remainder()
		if step.Command != nil && step.Command.Tag.Default == "" {
			typed = append(typed, step.Command.Name)
		}
	}
	local, _ := kong.Trace(line.Kong, append(typed[1:], rest...))
	command := local.Selected()
	if command == nil || slices.ContainsFunc(line.Model.Leaves(true), func(leaf *kong.Node) bool {
		return strings.HasPrefix(leaf.Path(), "remote "+command.Path())
	}) {
		return nil
	}
	return fmt.Errorf("`%s` works only on the box. What runs remotely carries no secret, and cannot cut a gateway off; "+
		"`pulsegate remote --help` lists those commands", command.Path())
}

// relay runs the chosen command on each gateway. It runs it once to learn its
// request, and then once on each answer, to print it as it would on the box.
func (c *remoteCommand) relay(ctx context.Context, line *kong.Context) error {
	run := func(ctx context.Context, client control.Client) error {
		return invocation{
			line: line, gateway: func() (control.Client, error) { return client, nil },
			buffer: func(_ context.Context, _ gateway.Mode, use func(control.Client) error) error { return use(client) },
		}.run(ctx)
	}
	call, err := c.describe(line, func(client control.Client) error { return run(ctx, client) })
	if err != nil {
		return usageFault{err}
	}
	if err := c.loadKeys(ctx, &call); err != nil {
		return interruptedOr(ctx, err)
	}
	printer := &answerPrinter{
		run:  func(client control.Client) error { return run(context.WithoutCancel(ctx), client) }, // what has come is printed after an interrupt too
		json: arguments.Given(line, "json"), csv: arguments.Given(line, "csv"), mayBeAbsent: arguments.Given(line, "force"),
		changes: call.Changes(), found: map[string]bool{},
	}
	call.Answered = printer.print
	silent, err := call.Run(ctx)
	if len(silent) == 0 {
		err = interruptedOr(ctx, err)
	}
	if err := call.Known.Save(); err != nil {
		fmt.Fprintf(os.Stderr, "pulsegate: the gateways' keys were not pinned (%v); give --known-gateways a file that you can write\n", err)
	}
	return printer.finish(silent, err, c.Gateway)
}

// describe returns the call that the command line asks for.
func (c *remoteCommand) describe(line *kong.Context, command func(control.Client) error) (call remote.Call, err error) {
	call = remote.Call{Patterns: c.Gateway, TrustNew: c.TrustNewKey, Wait: time.Duration(c.Wait), Expires: time.Duration(c.Expires)}
	for _, name := range []string{"follow", "fleet", "state", "site"} {
		if arguments.Given(line, name) {
			return call, fmt.Errorf("--%s works only on the box or at a monitor, and not through `remote`", name)
		}
	}
	for _, pattern := range c.Gateway {
		if err := remote.CheckPattern(pattern); err != nil {
			return call, fmt.Errorf("--gateway: %w", err)
		}
	}
	call.Broker.URL, err = transport.ParseURL(c.URL)
	if err != nil {
		return call, fmt.Errorf("--url: %w", err)
	}
	call.Route, call.Query, err = remote.Capture(command)
	return call, err
}

// loadKeys gives call the login at the broker, the operator's key and the gateways' pinned ones.
func (c *remoteCommand) loadKeys(ctx context.Context, call *remote.Call) (err error) {
	broker := call.Broker.URL
	call.Broker, err = c.options(broker)
	if err != nil {
		return err
	}
	call.Broker.Clean, call.Broker.ClientID = true, cmp.Or(c.ID, "pulsegate-remote-"+rand.Text()[:6])
	call.Signer, err = remote.LoadSigner(ctx, c.SignWith, func() ([]byte, error) { return c.askPassphrase(ctx) })
	if err != nil {
		return fmt.Errorf("--sign-with: %w", err)
	}
	known := cmp.Or(c.KnownGateways, filepath.Join(filepath.Dir(c.SignWith), "known_gateways"))
	call.Known, err = remote.LoadKnown(known, broker.Address())
	return err
}

func (c *remoteCommand) askPassphrase(ctx context.Context) ([]byte, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil, errors.New("it has a passphrase, and there is no terminal to ask on; add it to the agent with ssh-add")
	}
	defer terminal.Close()
	return askSecret(ctx, terminal, terminal, "Passphrase for "+c.SignWith+": ")
}
