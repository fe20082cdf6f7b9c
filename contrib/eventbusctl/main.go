// Command eventbusctl looks into the streams and groups of an eventbus gateway, and repairs them
// while they are in use. It needs only the gateway's HTTP routes.
//
// See docs/operations.md, or run eventbusctl help.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process
	os.Exit(run(ctx))
}

// An app is what all commands share.
type app struct {
	console
	options clientOptions
	server  *client
	started bool // the command line was accepted
}

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func run(ctx context.Context) (status int) {
	a := &app{console: console{in: os.Stdin, out: os.Stdout, notes: os.Stderr}}
	cmd, err := a.rootCommand().ExecuteContextC(ctx)
	if err == nil {
		err = a.writeErr
	}
	switch {
	case err == nil:
		return 0
	case !a.started:
		// These quote what was typed, and may list suggestions on lines of their own.
		fmt.Fprintf(a.notes, "eventbusctl: %s\n", printableLines(err.Error()))
	default:
		a.notef("eventbusctl: %v", err)
	}
	if !a.started || errors.As(err, new(usageError)) {
		a.notef("See %s --help.", cmd.CommandPath())
		return 2
	}
	return 1
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "eventbusctl",
		Short: "Look into an eventbus server, and repair it while it runs",
		Long: `Look into an eventbus server, and repair it while it runs.

A position is PARTITION:OFFSET, such as 0:17. The exit status is 0 for success,
2 for a refused command line, and otherwise 1.`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.options.server, "server", "s", "", "the server's `URL` (default $"+serverVariable+", or "+defaultServer+")")
	flags.StringVar(&a.options.tokenFile, "token-file", "", "a `file` with the token (default: the token in $"+tokenVariable+")")
	flags.StringVar(&a.options.caFile, "ca-file", "", "a PEM `file` with the certificates to trust, in place of the system's")
	flags.DurationVar(&a.options.timeout, "timeout", 0, "how long to wait for the server (default 1m; no limit for repairs, backups and restores)")
	flags.BoolVar(&a.json, "json", false, "print JSON, for scripts")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask before a destructive command")

	cobra.EnableCommandSorting = false
	root.AddCommand(
		a.listCommand(), a.describeCommand(), a.lagCommand(), a.tailCommand(), a.publishCommand(),
		a.pauseCommand(), a.resumeCommand(), a.moveCommand(), a.skipCommand(), a.deadLettersCommand(),
		a.createCommand(), a.settingsCommand(), a.backupCommand(), a.restoreCommand(),
	)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.HasSubCommands() {
			// Or a misspelt subcommand would print the help and succeed.
			cmd.Args, cmd.RunE = cobra.NoArgs, missingSubcommand
		}
	}
	return root
}

func missingSubcommand(cmd *cobra.Command, _ []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return usagef("give one of %s", strings.Join(names, ", "))
}

// action makes a command's RunE of a function that uses a.server.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		a.started = true
		if err := refuseEmpty(cmd, args); err != nil {
			return err
		}
		if a.server, err = newClient(a.options); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
