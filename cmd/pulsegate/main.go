// Pulsegate is an MQTT gateway for small Linux boxes. It loses nothing that it
// acknowledged, and says whether a silence is the device's fault or the network's.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/words"
)

// version is set by the Makefile.
var version = "0.1.0-dev"

// commandLine is the whole grammar. A command's Run method may take a
// context.Context, which ends at SIGINT or SIGTERM.
type commandLine struct {
	Version kong.VersionFlag `help:"Print the version."`

	Pub     pubCommand     `cmd:"" help:"Publish a message, with the flags of mosquitto_pub."`
	Sub     subCommand     `cmd:"" help:"Print the messages on some topics, with the flags of mosquitto_sub."`
	Monitor monitorCommand `cmd:"" help:"Follow a fleet of gateways on their upstream broker."`

	Generate generateCommand `cmd:"" hidden:"" help:"Print the man page or shell completion."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	parser := kong.Must(&commandLine{},
		kong.Name("pulsegate"),
		kong.Description("An MQTT gateway that loses nothing it acknowledged, and tells a device failure from a network failure."),
		kong.Vars{"version": version},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		mosquittoStyle(os.Args[1:]),
	)
	command, err := parser.Parse(os.Args[1:])
	if err != nil {
		fail(2, fmt.Errorf("%w; see pulsegate --help", err))
	}
	if err := command.Run(); err != nil {
		if coded, ok := err.(kong.ExitCoder); ok {
			fail(coded.ExitCode(), err)
		}
		fail(1, err)
	}
}

func fail(code int, err error) {
	fmt.Fprintln(os.Stderr, "pulsegate:", words.SafeLines(err.Error()))
	os.Exit(code)
}
