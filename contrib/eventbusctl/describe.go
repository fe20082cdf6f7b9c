package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) listCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list",
		Short:             "List the streams and topics",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              a.action(a.list),
	}
}

// A description is a stream both as it came and decoded.
type description struct {
	stream
	raw json.RawMessage
}

// describeAll describes the streams that are listed, less any that is deleted meanwhile.
func (a *app) describeAll(ctx context.Context) (all []description, err error) {
	names, err := a.server.names(ctx, "streams")
	if err != nil {
		return nil, err
	}
	bar, done := a.progress("Reading streams", int64(len(names)))
	defer done()
	for _, name := range names {
		var d description
		if err := a.server.get(ctx, streamPath(name), &d.raw, &d.stream); err == nil {
			all = append(all, d)
		} else if !hasStatus(err, http.StatusNotFound) {
			return nil, err
		}
		_ = bar.Add(1)
	}
	return all, nil
}

func (a *app) list(ctx context.Context, _ []string) error {
	streams, err := a.describeAll(ctx)
	if err != nil {
		return err
	}
	topics, err := a.server.names(ctx, "topics")
	if err != nil {
		return err
	}
	result := struct {
		Streams []json.RawMessage `json:"streams"`
		Topics  []named           `json:"topics"`
	}{[]json.RawMessage{}, []named{}}
	rows := table{{"NAME", "KIND", "PARTITIONS", "EVENTS", "GROUPS"}}
	for _, s := range streams {
		result.Streams = append(result.Streams, s.raw)
		rows.add(s.Name, "stream", s.Partitions, s.events(), len(s.Groups))
	}
	for _, name := range topics {
		result.Topics = append(result.Topics, named{name})
		rows.add(name, "topic", "", "", "")
	}
	if a.json || len(rows) == 1 {
		return a.report(result, "There are no streams or topics that you may see.")
	}
	a.write(rows.String())
	return nil
}

func (a *app) describeCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "describe STREAM [GROUP]",
		Short:             "Show a stream's partitions and groups, or a group's members and positions",
		Args:              takes(1, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
		RunE:              a.action(a.describe),
	}
}

func (a *app) describe(ctx context.Context, names []string) error {
	var raw json.RawMessage
	var current settings
	var s stream
	var g group
	if err := a.server.get(ctx, pathOf(names), &raw, &current, &s, &g); err != nil {
		return err
	}
	switch {
	case a.json:
		return a.printJSON(raw)
	case len(names) == 1:
		a.printStream(s, current.table(streamSettings))
	default:
		a.printGroup(g, current.table(groupSettings))
	}
	return nil
}

func (a *app) printStream(s stream, facts table) {
	facts.add("created", timestamp(s.Created))
	partitions := table{{"PARTITION", "FIRST", "NEXT", "EVENTS"}}
	for _, b := range s.Bounds {
		partitions.add(b.Partition, b.First, b.Next, b.Next-b.First)
	}
	a.write(facts.String() + "\n" + partitions.String())
	if len(s.Groups) == 0 {
		return
	}
	groups := table{{"GROUP", "MEMBERS", "PAUSED", "LAG", "LOST", "DEAD LETTERS"}}
	for _, g := range s.Groups {
		groups.add(g.Name, len(g.Members), g.Paused, g.Lag, g.Lost, g.DeadLetters)
	}
	a.write("\n" + groups.String())
}

func (a *app) printGroup(g group, facts table) {
	facts.add("paused", g.Paused)
	facts.add("members", strings.Join(g.Members, ", "))
	facts.add("dead letters", g.DeadLetters)
	if e := g.FilterErrors; e != nil {
		facts.add("filter errors", count(e.Count, "event")+", last: "+e.Cause)
	}
	positions := table{{"POSITION", "OWNER", "LAG", "LOST", "FAILURES", "LAST ERROR"}}
	for _, p := range g.Positions {
		positions.add(p.position, p.Owner, p.Lag, p.Lost, p.Failures, p.LastError)
	}
	a.write(facts.String() + "\n" + positions.String())
}
