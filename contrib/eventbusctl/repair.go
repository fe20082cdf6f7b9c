package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"
)

// repair makes a request that waits for a group's members to settle the events that they hold.
func (a *app) repair(ctx context.Context, path string, body any, results ...any) error {
	err := a.waiting("Waiting for the members", func() error {
		return a.server.patient().call(ctx, http.MethodPost, path, body, results...)
	})
	if err != nil && transient(err) {
		return fmt.Errorf("%w; it may have been done in part, so run the command again", err)
	}
	return err
}

func (a *app) pauseCommand() *cobra.Command {
	cmd := a.switchCommand("pause", "Paused %q. Nothing is being handled, until you resume it.")
	cmd.Short = "Stop giving events to a group's members, and wait for those that they hold"
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	cmd := a.switchCommand("resume", "Resumed %q.")
	cmd.Short = "End a pause"
	return cmd
}

func (a *app) switchCommand(verb, outcome string) *cobra.Command {
	return &cobra.Command{
		Use:               verb + " STREAM GROUP",
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
		RunE: a.action(func(ctx context.Context, names []string) error {
			var answer json.RawMessage
			if err := a.repair(ctx, pathOf(names)+"/"+verb, nil, &answer); err != nil {
				return err
			}
			return a.report(answer, outcome, names[1])
		}),
	}
}

type moveRequest struct {
	To         string `json:"to"`
	Partitions []uint `json:"partitions,omitempty"`
	DryRun     bool   `json:"dry_run,omitempty"`
}

type moves struct {
	Cursor string
	Moves  []struct {
		Partition int
		From, To  uint64
	}
}

// describe returns a row for each partition, and their sum.
func (m moves) describe() (rows table, effect string) {
	rows = table{{"PARTITION", "FROM", "TO"}}
	var back, forwards uint64
	for _, p := range m.Moves {
		rows.add(p.Partition, p.From, p.To)
		back, forwards = back+p.From-min(p.From, p.To), forwards+p.To-min(p.From, p.To)
	}
	return rows, fmt.Sprintf("%s to handle again, and %d passed over unhandled", count(back, "event"), forwards)
}

func (a *app) moveCommand() *cobra.Command {
	var request moveRequest
	cmd := &cobra.Command{
		Use:   "move STREAM GROUP --to START",
		Short: "Move a group back or forwards",
		Long: `Move a group back or forwards. Its members go on running, and its dead letters stay.

Positions move only the partitions that they name.`,
		Example: `  eventbusctl move orders billing --to -1h
  eventbusctl move orders billing --to 0:17,1:4 --dry-run`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
		RunE:              a.action(func(ctx context.Context, names []string) error { return a.move(ctx, names, request) }),
	}
	cmd.Flags().StringVar(&request.To, "to", "", "the `start`: "+startForms)
	cmd.Flags().UintSliceVar(&request.Partitions, "partitions", nil, "only the partitions in this `list`, such as 0,2")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would be done, and do nothing")
	_ = cmd.MarkFlagRequired("to") // It exists.
	completeFlag(cmd, "to", "oldest", "newest")
	return cmd
}

func (a *app) move(ctx context.Context, names []string, request moveRequest) error {
	path := pathOf(names) + "/move"
	var answer json.RawMessage
	var plan, done moves
	if err := a.server.call(ctx, http.MethodPost, path, moveRequest{request.To, request.Partitions, true}, &answer, &plan); err != nil {
		return err
	}
	rows, effect := plan.describe()
	if request.DryRun {
		if !a.json {
			a.write(rows.String())
		}
		return a.report(answer, "That would leave %s.", effect)
	}
	if err := a.confirm(ctx, rows, "This moves group %q of %q, which leaves %s.", names[1], names[0], effect); err != nil {
		return err
	}
	// The plan's own positions, since a start such as -1h or newest has changed while the user read it.
	if err := a.repair(ctx, path, moveRequest{To: plan.Cursor}, &answer, &done); err != nil {
		return err
	}
	_, effect = done.describe()
	return a.report(answer, "Moved %q: %s.", names[1], effect)
}

func (a *app) skipCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "skip STREAM GROUP POSITION",
		Short:             "Make a dead letter of the event that holds a group up",
		Long:              "Make a dead letter of the event that holds a group up. The lag command shows its position.",
		Example:           "  eventbusctl skip orders billing 0:17",
		Args:              takes(3, 3),
		ValidArgsFunction: a.complete(streamNames, groupNames, laggingPositions),
		RunE:              a.action(a.skip),
	}
}

func (a *app) skip(ctx context.Context, args []string) error {
	at, err := parsePosition(args[2])
	if err != nil {
		return err
	}
	var g group
	if err := a.server.get(ctx, pathOf(args), &g); err != nil {
		return err
	}
	i := slices.IndexFunc(g.Positions, func(p groupPosition) bool { return p.Partition == at.Partition })
	switch {
	case i < 0:
		return fmt.Errorf("stream %q has no partition %d", args[0], at.Partition)
	case g.Positions[i].position != at:
		return fmt.Errorf("nothing was skipped: the group stands at %v, not at %v", g.Positions[i].position, at)
	case g.Positions[i].Lag == 0:
		return fmt.Errorf("nothing was skipped: the group has handled every event of partition %d", at.Partition)
	}
	var details table
	if cause := g.Positions[i].LastError; cause != "" {
		details.add("last error", cause)
	}
	if err := a.confirm(ctx, details, "This makes a dead letter of %v in group %q of %q, which goes on without it.", at, args[1], args[0]); err != nil {
		return err
	}
	if err := a.repair(ctx, pathOf(args)+"/skip", at); err != nil {
		return err
	}
	return a.report(at, "Skipped %v. It is a dead letter now.", at)
}
