// Command eventbusd serves streams and topics over HTTP, as JSON and Server-Sent Events.
//
// With no flags it listens on 127.0.0.1:8080 and keeps its streams in the directory eventbus-data.
// With -nats it keeps them in a NATS cluster, where any number of instances can share them. It
// listens beyond loopback only if it has a token to ask for.
//
//	/v1/       the routes of package gateway, which /v1/openapi.yaml describes
//	/inspect   the page of package inspect
//	/metrics   the metrics of package otelbus, for Prometheus
//
// Run eventbusd -help for the flags. The page docs/gateway.md is a walk-through.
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
