package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/spf13/cobra"
)

const pageSize = 1000

func (a *app) deadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "List, show, amend, requeue or discard a group's dead letters",
	}
	cmd.AddCommand(a.listLettersCommand(), a.showCommand(), a.amendCommand(),
		a.bulkCommand("requeue", "Give dead letters one more attempt, in this group alone", a.requeue),
		a.bulkCommand("discard", "Delete dead letters", a.discard))
	return cmd
}

func letterPath(names []string, p position) string {
	return fmt.Sprintf("%s/dead-letters/%d/%d", pathOf(names), p.Partition, p.Offset)
}

// eachLetter visits up to limit dead letters, oldest first, and reports whether there are more.
func (c *client) eachLetter(ctx context.Context, names []string, limit int, visit func(event, json.RawMessage)) (more bool, err error) {
	for seen := 0; seen < limit; {
		var page struct {
			Letters []json.RawMessage `json:"dead_letters"`
			More    bool
		}
		path := fmt.Sprintf("%s/dead-letters?skip=%d&limit=%d", pathOf(names), seen, min(limit-seen, pageSize))
		if err := c.get(ctx, path, &page); err != nil {
			return false, err
		}
		for _, raw := range page.Letters {
			var e event
			if err := json.Unmarshal(raw, &e); err != nil {
				return false, err
			}
			visit(e, raw)
		}
		if seen += len(page.Letters); !page.More || len(page.Letters) == 0 {
			return page.More, nil
		}
	}
	return true, nil
}

func (a *app) listLettersCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:               "list STREAM GROUP",
		Short:             "List dead letters, oldest first",
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
		RunE:              a.action(func(ctx context.Context, names []string) error { return a.listLetters(ctx, names, limit) }),
	}
	cmd.Flags().IntVar(&limit, "limit", 0, "list at most `N` (default all)")
	return cmd
}

func (a *app) listLetters(ctx context.Context, names []string, limit int) (err error) {
	if limit < 0 {
		return usagef("--limit must not be negative")
	} else if limit == 0 {
		limit = unlimited
	}
	result := struct {
		Letters []json.RawMessage `json:"dead_letters"`
		More    bool              `json:"more"`
	}{Letters: []json.RawMessage{}}
	rows := table{{"POSITION", "TIME", "KEY", "CAUSE"}}
	err = a.waiting("Reading dead letters", func() error {
		result.More, err = a.server.eachLetter(ctx, names, limit, func(e event, raw json.RawMessage) {
			if a.json {
				result.Letters = append(result.Letters, raw)
			} else {
				rows.add(e.position, timestamp(e.Time), clip(e.Key, 40), clip(e.Cause, 120))
			}
		})
		return err
	})
	if err != nil {
		return err
	}
	if len(rows) == 1 {
		return a.report(result, "There are no dead letters.")
	}
	if a.write(rows.String()); result.More {
		a.notef("There are more.")
	}
	return nil
}

func (a *app) readLetter(ctx context.Context, args []string) (e event, raw json.RawMessage, err error) {
	at, err := parsePosition(args[2])
	if err == nil {
		err = a.server.get(ctx, letterPath(args, at), &raw, &e)
	}
	return e, raw, err
}

func (a *app) showCommand() *cobra.Command {
	var valueOnly bool
	cmd := &cobra.Command{
		Use:               "show STREAM GROUP POSITION",
		Short:             "Show one dead letter",
		Example:           "  eventbusctl dead-letters show orders billing 0:17 --value > order.json",
		Args:              takes(3, 3),
		ValidArgsFunction: a.complete(streamNames, groupNames, letterPositions),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		e, raw, err := a.readLetter(ctx, args)
		switch {
		case err != nil:
			return err
		case valueOnly && e.json() == nil:
			return fmt.Errorf("the value at %v is not JSON: without --value it is shown in base64", e.position)
		case valueOnly:
			var indented bytes.Buffer
			err = json.Indent(&indented, []byte(oneLine(e.json())), "", "  ")
			a.write(indented.String() + "\n")
			return err
		case a.json:
			return a.printJSON(raw)
		}
		var facts table
		facts.add("position", e.position)
		facts.add("time", timestamp(e.Time))
		facts.add("key", e.Key)
		facts.add("id", e.ID)
		for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
			facts.add("header", name+": "+e.Headers[name])
		}
		facts.add("cause", e.Cause)
		facts.add("value", e.payload())
		a.write(facts.String())
		return nil
	})
	cmd.Flags().BoolVar(&valueOnly, "value", false, "print only the value, to edit and give to amend")
	return cmd
}

func (a *app) amendCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:               "amend STREAM GROUP POSITION [JSON]",
		Short:             "Replace a dead letter's value; the stream's own event stays as it is",
		Example:           "  eventbusctl dead-letters amend orders billing 0:17 --file order.json",
		Args:              takes(3, 4),
		ValidArgsFunction: a.complete(streamNames, groupNames, letterPositions),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		value, err := a.readValue(ctx, args[3:], file)
		if err != nil {
			return err
		}
		e, _, err := a.readLetter(ctx, args)
		if err != nil {
			return err
		}
		var change table
		change.add("old", clip(e.payload(), 2000))
		change.add("new", clip(oneLine(value), 2000))
		if err := a.confirm(ctx, change, "This replaces the value of dead letter %v in group %q of %q.", e.position, args[1], args[0]); err != nil {
			return err
		}
		if err := a.server.call(ctx, http.MethodPatch, letterPath(args, e.position), envelope{Value: value}); err != nil {
			return err
		}
		return a.report(e.position, "Amended %v. Requeue it to have it handled.", e.position)
	})
	cmd.Flags().StringVarP(&file, "file", "f", "", "read the value from a `file`, or - for standard input")
	return cmd
}

// bulkCommand makes a command that takes positions, or --all, for which do is given none.
func (a *app) bulkCommand(verb, short string, do func(ctx context.Context, names []string, ps []position) error) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   verb + " STREAM GROUP {POSITION... | --all}",
		Short: short,
		Args:  takes(2, unlimited),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			return a.complete(streamNames, groupNames, letterPositions)(cmd, args[:min(len(args), 2)], typed)
		},
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		if all == (len(args) > 2) {
			return usagef("give either positions or --all")
		}
		if all {
			return do(ctx, args, nil)
		}
		ps, err := parsePositions(args[2:])
		if err != nil {
			return err
		}
		return do(ctx, args[:2], ps)
	})
	cmd.Flags().BoolVar(&all, "all", false, "take every dead letter of the group")
	return cmd
}

func (a *app) requeue(ctx context.Context, names []string, ps []position) error {
	request := struct {
		Positions []position `json:"positions,omitempty"`
		All       bool       `json:"all,omitempty"`
	}{ps, ps == nil}
	var answer struct {
		Requeued int `json:"requeued"`
	}
	err := a.waiting("Requeuing", func() error {
		return a.server.patient().call(ctx, http.MethodPost, pathOf(names)+"/requeue", request, &answer)
	})
	if err != nil {
		return err
	}
	if answer.Requeued < len(ps) {
		return fmt.Errorf("requeued %d of %d: there is no dead letter at %s", answer.Requeued, len(ps), count(len(ps)-answer.Requeued, "position"))
	}
	if answer.Requeued == 0 {
		return a.report(answer, "There are no dead letters.")
	}
	return a.report(answer, "Requeued %s. Each stays listed until it succeeds.", count(answer.Requeued, "dead letter"))
}

// discard deletes only letters that it has shown or counted, and not those that arrive while it asks.
func (a *app) discard(ctx context.Context, names []string, named []position) error {
	const shown = 10
	var ps []position
	rows := table{{"POSITION", "CAUSE"}}
	plan := func(e event, _ json.RawMessage) {
		if ps = append(ps, e.position); len(ps) <= shown {
			rows.add(e.position, clip(e.Cause, 120))
		}
	}
	if err := a.waiting("Reading dead letters", func() error { return a.server.eachOf(ctx, names, named, plan) }); err != nil {
		return err
	}
	var result struct {
		Discarded int `json:"discarded"`
	}
	if len(ps) == 0 {
		return a.report(result, "There are no dead letters.")
	}
	if len(ps) > shown {
		rows.add("...", fmt.Sprintf("and %d more", len(ps)-shown))
	}
	if err := a.confirm(ctx, rows, "This deletes %s of group %q of %q for good.", count(len(ps), "dead letter"), names[1], names[0]); err != nil {
		return err
	}
	bar, done := a.progress("Discarding", int64(len(ps)))
	for _, p := range ps {
		if err := a.server.call(ctx, http.MethodDelete, letterPath(names, p), nil); err == nil {
			result.Discarded++
		} else if !hasStatus(err, http.StatusNotFound) { // A requeued letter may have succeeded meanwhile.
			done()
			return fmt.Errorf("discarded %d of %d: %w", result.Discarded, len(ps), err)
		}
		_ = bar.Add(1)
	}
	done()
	return a.report(result, "Discarded %s.", count(result.Discarded, "dead letter"))
}

// eachOf visits the dead letters at the positions, or all if there are none.
func (c *client) eachOf(ctx context.Context, names []string, ps []position, visit func(event, json.RawMessage)) error {
	if ps == nil {
		_, err := c.eachLetter(ctx, names, unlimited, visit)
		return err
	}
	for _, p := range ps {
		var e event
		var raw json.RawMessage
		if err := c.get(ctx, letterPath(names, p), &raw, &e); err != nil {
			return err
		}
		visit(e, raw)
	}
	return nil
}
