// Pulsegate is an MQTT gateway for small Linux boxes. It loses nothing that it
// acknowledged, and says whether a silence is the device's fault or the network's.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/arguments"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
)

// commandLine is the whole grammar. invocation.bind lists the forms that a command's Run may have.
type commandLine struct {
	Config  string           `type:"path" default:"${config}" env:"PULSEGATE_CONFIG" placeholder:"FILE" help:"The gateway's config (default ${config})."`
	Version kong.VersionFlag `help:"Print the version."`

	Run     runCommand     `cmd:"" help:"Run the gateway in the foreground."`
	Status  statusCommand  `cmd:"" default:"1" help:"Show the uplink, the backlog, the devices and any warnings."`
	Devices devicesCommand `cmd:"" help:"List devices, show the evidence on one, or forget one."`
	Events  eventsCommand  `cmd:"" help:"Show verdicts, incidents and events, from the last 400 days."`
	Report  reportCommand  `cmd:"" help:"Show each device's availability, and whose fault the gaps were."`
	Silence silenceCommand `cmd:"" help:"Hold back alerts during maintenance."`
	Key     keyCommand     `cmd:"" help:"Add, list, revoke or import pre-shared keys."`
	User    userCommand    `cmd:"" help:"Add, list or revoke users, who log in with a password."`
	Migrate migrateCommand `cmd:"" help:"Print a config that behaves as a mosquitto.conf does."`
	Check   checkCommand   `cmd:"" help:"Validate the config, and optionally try the upstream."`
	Reload  reloadCommand  `cmd:"" help:"Apply the config and keys to the running gateway."`
	Buffer  bufferCommand  `cmd:"" help:"Inspect or export the backlog, and manage dead letters."`
	Demo    demoCommand    `cmd:"" help:"Watch a real gateway go through an outage, with no set-up."`
	Pub     pubCommand     `cmd:"" help:"Publish a message, with the flags of mosquitto_pub."`
	Sub     subCommand     `cmd:"" help:"Print the messages on some topics, with the flags of mosquitto_sub."`
	Monitor monitorCommand `cmd:"" help:"Follow a fleet of gateways on their upstream broker."`

	Settings settingsCommand `cmd:"" name:"config" help:"Show or override limits, liveness, access and routes."`
	Backup   backupCommand   `cmd:"" help:"Save the config, keys and state in one file, while the gateway runs."`
	Restore  restoreCommand  `cmd:"" help:"Make this box the gateway that a backup was taken of."`
	Remote   remoteCommand   `cmd:"" help:"Run a command on gateways, through their upstream broker."`

	Generate generateCommand `cmd:"" hidden:"" help:"Print the man page or shell completion."`
}

func newParser(grammar *commandLine, args []string) *kong.Kong {
	return kong.Must(grammar,
		kong.Name("pulsegate"),
		kong.Description("An MQTT gateway that loses nothing it acknowledged, and tells a device failure from a network failure."),
		kong.Vars{"version": version, "config": config.DefaultPath},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		mosquittoStyle(args),
	)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var grammar commandLine
	line, err := arguments.Parse(newParser(&grammar, os.Args[1:]), os.Args[1:])
	if err != nil {
		fail(exitUsage, usageError(line, err))
	}
	if isRemote(line) {
		err = grammar.Remote.relay(ctx, line)
	} else {
		path := configPath(grammar.Config)
		err = invocation{line: line, path: path, gateway: path.gateway, buffer: path.withBuffer}.run(ctx)
	}
	switch _, misused := errors.AsType[usageFault](err); {
	case misused:
		fail(exitUsage, err)
	case errors.Is(err, errTimedOut):
		fail(exitTimedOut, err)
	case errors.Is(err, errUnanswered):
		fail(exitUnanswered, err)
	case err != nil:
		fail(1, err)
	}
}

const exitUsage = 2

// usageFault is a mistake in the command line that the grammar lets pass.
type usageFault struct{ error }

// usageError points to the help of the command that was meant.
func usageError(line *kong.Context, err error) error {
	if refusal := onlyOnTheBox(line); refusal != nil {
		return refusal
	}
	command := cmp.Or(line.Selected(), line.Model.Node)
	if command.Tag.Default != "" {
		command = command.Parent
	}
	return fmt.Errorf("%w; see `%s --help`", err, command.FullPath())
}

func fail(code int, err error) {
	fmt.Fprintln(os.Stderr, "pulsegate:", words.SafeLines(err.Error()))
	os.Exit(code)
}
