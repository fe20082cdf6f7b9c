package main

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// completionTimeout keeps a shell from freezing on a server that is down.
const completionTimeout = 3 * time.Second

// A source lists the words that may follow some arguments.
type source func(ctx context.Context, c *client, args []string) ([]string, error)

// complete completes each argument from the source in its place.
func (a *app) complete(sources ...source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		c, err := newClient(a.options)
		if err != nil || len(args) >= len(sources) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		words, _ := sources[len(args)](ctx, c, args) // The command itself will report the error.
		// A shell would print a control character as it is, or take a tab or a line feed for a separator.
		words = slices.DeleteFunc(words, func(w string) bool { return !strings.HasPrefix(w, typed) || printable(w) != w })
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeTarget completes the name of a stream, or of a topic if that flag has been given.
func (a *app) completeTarget(topic *bool) cobra.CompletionFunc {
	return a.complete(func(ctx context.Context, c *client, _ []string) ([]string, error) {
		if *topic {
			return c.names(ctx, "topics")
		}
		return c.names(ctx, "streams")
	})
}

func completeFlag(cmd *cobra.Command, name string, choices ...string) {
	// It fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func streamNames(ctx context.Context, c *client, _ []string) ([]string, error) {
	return c.names(ctx, "streams")
}

func groupNames(ctx context.Context, c *client, args []string) (words []string, err error) {
	var s stream
	err = c.get(ctx, pathOf(args), &s)
	for _, g := range s.Groups {
		words = append(words, g.Name)
	}
	return words, err
}

func laggingPositions(ctx context.Context, c *client, args []string) (words []string, err error) {
	var g group
	err = c.get(ctx, pathOf(args), &g)
	for _, p := range g.Positions {
		if p.Lag > 0 {
			words = append(words, p.String())
		}
	}
	return words, err
}

func letterPositions(ctx context.Context, c *client, args []string) (words []string, err error) {
	_, err = c.eachLetter(ctx, args, pageSize, func(e event, _ json.RawMessage) { words = append(words, e.String()) })
	return words, err
}
