package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) lagCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "lag [STREAM [GROUP]]",
		Short: "Show which groups lag, and why",
		Long: `Show which groups lag, and why.

Each partition that lags has a row. POSITION is its first unhandled event, and AGE
is how long ago that was stored.`,
		Args:              takes(0, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
		RunE:              a.action(a.lag),
	}
}

// A streamGroup is a group both as it came and decoded, with its stream's name.
type streamGroup struct {
	Stream  string          `json:"stream"`
	Raw     json.RawMessage `json:"group"`
	decoded group
}

func (a *app) groups(ctx context.Context, names []string) (_ []streamGroup, err error) {
	streams := make([]description, 1)
	switch len(names) {
	case 0:
		streams, err = a.describeAll(ctx)
	case 1:
		err = a.server.get(ctx, pathOf(names), &streams[0].raw, &streams[0].stream)
	default:
		g := streamGroup{Stream: names[0]}
		err = a.server.get(ctx, pathOf(names), &g.Raw, &g.decoded)
		return []streamGroup{g}, err
	}
	if err != nil {
		return nil, err
	}
	groups := []streamGroup{}
	for _, s := range streams {
		var raw struct{ Groups []json.RawMessage }
		if err := json.Unmarshal(s.raw, &raw); err != nil {
			return nil, err
		}
		for i, g := range s.Groups {
			groups = append(groups, streamGroup{s.Name, raw.Groups[i], g})
		}
	}
	return groups, nil
}

func (a *app) lag(ctx context.Context, names []string) error {
	groups, err := a.groups(ctx, names)
	if err != nil {
		return err
	}
	if a.json || len(groups) == 0 {
		return a.report(map[string][]streamGroup{"groups": groups}, "There are no groups.")
	}
	rows := table{{"STREAM", "GROUP", "POSITION", "LAG", "AGE", "REASON"}}
	var notes []string
	for _, sg := range groups {
		g, before := sg.decoded, len(rows)
		for _, p := range g.Positions {
			if p.Lag == 0 && !p.Damaged {
				continue
			}
			reason, advice := diagnose(g, p)
			rows.add(sg.Stream, g.Name, p.position, p.Lag, age(p.Oldest), reason)
			if advice != "" && !slices.Contains(notes, advice) {
				notes = append(notes, advice)
			}
		}
		if len(rows) == before && g.Paused {
			rows.add(sg.Stream, g.Name, "", 0, "", "paused")
		} else if len(rows) == before {
			rows.add(sg.Stream, g.Name, "", 0, "", "up to date")
		}
		if g.DeadLetters > 0 {
			notes = append(notes, fmt.Sprintf("Group %q of %q has %s.", g.Name, sg.Stream, count(g.DeadLetters, "dead letter")))
		}
		if g.Lost > 0 {
			notes = append(notes, fmt.Sprintf("Group %q of %q has lost %s to retention.", g.Name, sg.Stream, count(g.Lost, "event")))
		}
	}
	a.write(rows.String())
	for _, note := range notes {
		a.notef("%s", note)
	}
	return nil
}

// diagnose gives the gravest reason for a partition's lag. The server gives only that of the whole group.
func diagnose(g group, p groupPosition) (reason, advice string) {
	cause := ""
	if p.LastError != "" {
		cause = ": " + clip(p.LastError, 200)
	}
	switch {
	case p.Damaged:
		return "damaged", "Damaged: the store lacks the group's place. Give it one with `eventbusctl move`."
	case g.Paused:
		return "paused", "Paused: go on with `eventbusctl resume`."
	case len(g.Members) == 0:
		return "no members", "No members: start a worker."
	case p.Blocked:
		return "blocked" + cause, "Blocked: there is no room for a dead letter. Requeue or discard some, or raise --max-dead-letters with `eventbusctl settings`."
	case p.Failures > 0 || !p.RetryAt.IsZero():
		reason = "retrying"
		if wait := time.Until(p.RetryAt).Round(time.Second); wait > 0 {
			reason += " in " + wait.String()
		}
		if p.Failures > 0 {
			reason += " after " + count(p.Failures, "failure")
		}
		return reason + cause, "Retrying: mend the cause, or pass the event with `eventbusctl skip`."
	case p.Owner == "":
		return "unassigned", "Unassigned: no member holds the partition. If that lasts, start one that names it."
	}
	return "catching up", "Catching up: if the position stands still, a handler is stuck; if the age grows, add workers."
}

func age(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return max(time.Since(t), 0).Round(time.Second).String()
}
