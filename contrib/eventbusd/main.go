package main

import (
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
)

func main() {
	c, err := parse(os.Args[1:], os.LookupEnv)
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage(os.Stdout)
	case err != nil:
		fmt.Fprintf(os.Stderr, "eventbusd: %v\nRun eventbusd -help for the flags.\n", err)
		os.Exit(2)
	case c.version:
		fmt.Println("eventbusd", version())
	default:
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
		if err := run(c); err != nil {
			fmt.Fprintln(os.Stderr, "eventbusd:", err)
			os.Exit(1)
		}
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}
