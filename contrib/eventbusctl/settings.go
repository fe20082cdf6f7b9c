package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// none is typed and shown for a setting that the server has as null, or leaves out.
const none = "none"

// A kind is how a setting is typed. Its text is the placeholder in the help.
type kind string

const (
	number   kind = "N"
	duration kind = "duration"
	text     kind = "text"
	jsonFile kind = "file"
)

type setting struct {
	flag      string // the field's name, with hyphens
	kind      kind
	help      string
	choices   []string
	removable bool // it may be none
	// harm says what a change between two values, as they are shown, can lose or break.
	harm func(from, to string) string
}

func (s setting) field() string { return strings.ReplaceAll(s.flag, "-", "_") }

var streamSettings = []setting{
	{flag: "partitions", kind: number, help: "a stream's partitions, fixed at its creation"},
	{flag: "max-events", kind: number, help: "how many events a stream keeps in each partition", harm: func(from, to string) string {
		before, _ := strconv.ParseUint(from, 10, 64)
		after, _ := strconv.ParseUint(to, 10, 64)
		return when(after < before, "The oldest events beyond the new limit can be deleted for good.")
	}},
	{flag: "max-age", kind: duration, removable: true, help: "how long a stream keeps an event", harm: func(from, to string) string {
		before, _ := time.ParseDuration(from)
		after, _ := time.ParseDuration(to)
		return when(to != none && (from == none || after < before), "Older events are deleted for good, even those that a group has not handled.")
	}},
	{flag: "dedupe-window", kind: duration, help: "how long a stream remembers an id"},
	{flag: "on-full", kind: text, choices: []string{"reject", "block", "drop-oldest"}, help: "what a full partition does", harm: func(_, to string) string {
		return when(to == "drop-oldest", "A full partition will delete events that a group has not handled.")
	}},
	{flag: "schema", kind: jsonFile, removable: true, help: "a JSON Schema for a stream's new events", harm: func(_, to string) string {
		if to == none {
			return "New events will not be checked."
		}
		return "Events that break the new schema will be refused. Stored ones are not checked."
	}},
}

var groupSettings = []setting{
	{flag: "filter", kind: text, removable: true, help: "a CEL expression for the events that a group wants", harm: func(_, to string) string {
		return when(to != none, "Events that the new filter rejects will be committed unseen.")
	}},
	{flag: "on-filter-error", kind: text, choices: []string{"skip", "dead-letter"}, help: "what becomes of an event on which the filter fails", harm: func(_, to string) string {
		return when(to == "skip", "Events on which the filter fails will be committed unseen.")
	}},
	{flag: "attempts", kind: number, help: "a group's tries before an event becomes a dead letter"},
	{flag: "backoff", kind: duration, help: "a group's first pause between tries"},
	{flag: "max-backoff", kind: duration, help: "a group's longest pause between tries"},
	{flag: "session-timeout", kind: duration, help: "how long a group's member may be silent"},
	{flag: "max-dead-letters", kind: number, help: "how many dead letters a group keeps"},
}

// start is given only when a group is created.
var start = setting{flag: "from", kind: text, help: "where a group starts: " + startForms + " (default oldest)"}

func when(condition bool, s string) string {
	if condition {
		return s
	}
	return ""
}

// settings are the fields of a stream or a group, or those to be changed.
type settings map[string]json.RawMessage

func (v settings) show(s setting) string {
	value := v[s.field()]
	var word string
	switch {
	case value == nil || string(value) == "null":
		return none
	case json.Unmarshal(value, &word) == nil:
		return word
	}
	return oneLine(value)
}

func (v settings) table(list []setting) (rows table) {
	for _, s := range list {
		rows.add(s.flag, v.show(s))
	}
	return rows
}

func addSettingFlags(cmd *cobra.Command, list []setting) {
	for _, s := range list {
		help := s.help + when(s.choices != nil, ": "+strings.Join(s.choices, ", ")) + when(s.removable, ", or "+none)
		cmd.Flags().Var(&settingFlag{kind: s.kind}, s.flag, help)
		if s.kind != jsonFile {
			completeFlag(cmd, s.flag, s.choices...)
		}
	}
	cmd.Flags().SortFlags = false
}

// A settingFlag keeps what was typed, and shows its kind in the help.
type settingFlag struct {
	kind  kind
	typed string
}

func (f *settingFlag) Set(s string) error { f.typed = s; return nil }
func (f *settingFlag) String() string     { return f.typed }
func (f *settingFlag) Type() string       { return string(f.kind) }

// given returns the settings that apply to the stream or the group that is named, and those that the flags give.
func (a *app) given(ctx context.Context, flags *pflag.FlagSet, names []string) (list []setting, values settings, err error) {
	list, others, mistake := streamSettings, append(slices.Clip(groupSettings), start), "a group's: name one after the stream"
	if len(names) > 1 {
		list, others, mistake = others, list, "a stream's: name no group"
	}
	for _, s := range others {
		if flags.Changed(s.flag) {
			return nil, nil, usagef("--%s is %s", s.flag, mistake)
		}
	}
	list = slices.DeleteFunc(slices.Clone(list), func(s setting) bool { return s.flag == start.flag && !flags.Changed(s.flag) })
	values = settings{}
	for _, s := range list {
		if flags.Changed(s.flag) {
			if values[s.field()], err = a.parseSetting(ctx, s, flags.Lookup(s.flag).Value.String()); err != nil {
				return nil, nil, err
			}
		}
	}
	return list, values, nil
}

func (a *app) parseSetting(ctx context.Context, s setting, typed string) (json.RawMessage, error) {
	switch {
	case s.removable && typed == none:
		return json.RawMessage("null"), nil
	case s.choices != nil && !slices.Contains(s.choices, typed):
		return nil, usagef("--%s is %q, and must be one of %s", s.flag, typed, strings.Join(s.choices, ", "))
	case s.kind == jsonFile:
		return a.readValue(ctx, nil, typed)
	case s.kind == number:
		n, err := strconv.ParseUint(typed, 10, 63)
		if err != nil || n == 0 {
			return nil, usagef("--%s is %q, and must be a positive number in plain digits", s.flag, typed)
		}
		return encode(n)
	case s.kind == duration:
		d, err := time.ParseDuration(typed)
		if err != nil || d <= 0 {
			return nil, usagef("--%s is %q, and must be a time such as 500ms, 90s or 168h%s", s.flag, typed, when(s.removable, ", or "+none))
		}
		return encode(d.String())
	}
	return encode(typed)
}

func (a *app) settingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "settings STREAM [GROUP]",
		Short: "Show or change the settings of a stream or a group, and the schema",
		Long: `Show the settings of a stream or a group, or change those that flags give.

It asks first if a change can lose or refuse events.`,
		Example: `  eventbusctl settings orders --max-age 720h --schema order.schema.json
  eventbusctl settings orders billing --attempts 10`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.complete(streamNames, groupNames),
	}
	cmd.RunE = a.action(func(ctx context.Context, names []string) error {
		list, changes, err := a.given(ctx, cmd.Flags(), names)
		if err != nil {
			return err
		}
		var current settings
		if err := a.server.get(ctx, pathOf(names), &current); err != nil {
			return err
		}
		if len(changes) > 0 {
			if err := a.confirmChanges(ctx, names, list, current, changes); err != nil {
				return err
			}
			current = nil
			if err := a.server.call(ctx, http.MethodPatch, pathOf(names), changes, &current); err != nil {
				return err
			}
		}
		return a.printSettings(list, current)
	})
	addSettingFlags(cmd, slices.Concat(streamSettings, groupSettings))
	return cmd
}

func (a *app) confirmChanges(ctx context.Context, names []string, list []setting, current, changes settings) error {
	var rows table
	var harms []string
	for _, s := range list {
		from, to := current.show(s), changes.show(s)
		if changes[s.field()] == nil || from == to {
			continue
		}
		rows.add(s.flag, "from", from)
		rows.add(" ", "to", to)
		if s.harm != nil && s.harm(from, to) != "" {
			harms = append(harms, s.harm(from, to))
		}
	}
	if harms == nil {
		return nil
	}
	return a.confirm(ctx, rows, "This changes %s. %s", subject(names), strings.Join(harms, " "))
}

func subject(names []string) string {
	if len(names) == 1 {
		return fmt.Sprintf("stream %q", names[0])
	}
	return fmt.Sprintf("group %q of %q", names[1], names[0])
}

func (a *app) printSettings(list []setting, current settings) error {
	if !a.json {
		a.write(current.table(list).String())
		return nil
	}
	only := settings{}
	for _, s := range list {
		only[s.field()] = current[s.field()]
	}
	return a.printJSON(only)
}

func (a *app) createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "create STREAM [GROUP]",
		Short:             "Create a stream, or a group of one",
		Long:              "Create a stream, or a group of one. If it exists with other settings, the command fails.",
		Example:           "  eventbusctl create orders --partitions 8 --max-age 168h\n  eventbusctl create orders billing --from newest",
		Args:              takes(1, 2),
		ValidArgsFunction: a.complete(streamNames),
	}
	cmd.RunE = a.action(func(ctx context.Context, names []string) error {
		_, values, err := a.given(ctx, cmd.Flags(), names)
		if err != nil {
			return err
		}
		var answer json.RawMessage
		if err := a.server.call(ctx, http.MethodPut, pathOf(names), values, &answer); err != nil {
			return err
		}
		return a.report(answer, "The %s is ready.", subject(names))
	})
	addSettingFlags(cmd, slices.Concat(streamSettings, groupSettings, []setting{start}))
	return cmd
}
